//! A network link between the proxy and Postgres that a test can break.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// Sockets stay open and new ones are accepted, but nothing passes.
    Stalled,
    /// Every socket is closed.
    Cut,
}

pub struct Relay {
    pub port: u16,
    link: watch::Sender<Link>,
}

impl Relay {
    pub async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (link, watcher) = watch::channel(Link::Up);
        let relay = Self { port: listener.local_addr().unwrap().port(), link };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, port, watcher.clone()));
            }
        });
        relay
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn carry(mut client: TcpStream, port: u16, mut link: watch::Receiver<Link>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut copy = std::pin::pin!(tokio::io::copy_bidirectional(&mut client, &mut server));
    loop {
        let state = *link.borrow_and_update();
        if state == Link::Cut {
            return Ok(());
        }
        tokio::select! {
            outcome = &mut copy, if state == Link::Up => return outcome.map(drop),
            changed = link.changed() => changed.map_err(std::io::Error::other)?,
        }
    }
}
