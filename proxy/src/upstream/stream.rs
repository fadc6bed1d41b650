//! A socket to Postgres, with or without TLS.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use bytes::BytesMut;
use rustls::CertificateError;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use super::target::Host;
use crate::tls;

pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<tokio_rustls::client::TlsStream<TcpStream>>),
}

#[derive(Debug, thiserror::Error)]
#[error("the server does not offer TLS; on a network that you trust, add sslmode=disable")]
pub(super) struct NoTls;

/// Sends small writes at once, and has the kernel notice a peer that vanished within about a minute.
pub fn tune(socket: &TcpStream) -> io::Result<()> {
    let probes =
        socket2::TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
    socket2::SockRef::from(socket).set_tcp_keepalive(&probes)?;
    socket.set_nodelay(true)
}

impl Stream {
    pub(super) async fn open(host: &Host, encrypted: bool, direct: bool) -> anyhow::Result<Self> {
        if let Some(path) = host.socket() {
            return Ok(Self::Unix(UnixStream::connect(path).await?));
        }
        let mut socket = match host.address {
            Some(address) => TcpStream::connect((address, host.port)).await?,
            None => TcpStream::connect((host.name.as_str(), host.port)).await?,
        };
        tune(&socket)?;
        if !encrypted {
            return Ok(Self::Tcp(socket));
        }
        if !direct {
            let mut request = BytesMut::new();
            postgres_protocol::message::frontend::ssl_request(&mut request);
            socket.write_all(&request).await?;
            // Exactly one byte: whatever follows it must go through TLS.
            let answer = socket.read_u8().await?;
            ensure!(answer == b'S', NoTls);
        }
        let name = ServerName::try_from(host.name.clone()).context("the host is not a valid name")?;
        match host.tls.connector()?.connect(name, socket).await {
            Ok(stream) => Ok(Self::Tls(Box::new(stream))),
            Err(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(CertificateError::NotValidForName)) => {
                    bail!(
                        "the server's certificate is for another host name; use that name, or sslmode=verify-ca"
                    )
                }
                Some(rustls::Error::InvalidCertificate(cause)) => {
                    bail!(
                        "the server's certificate is not trusted ({cause}); set sslrootcert to its authority's file"
                    )
                }
                _ => Err(error).context("the TLS handshake failed"),
            },
        }
    }

    /// What ties a SCRAM exchange to this TLS connection.
    pub(super) fn end_point(&self) -> Option<Vec<u8>> {
        let Self::Tls(stream) = self else { return None };
        tls::client::end_point(stream.get_ref().1.peer_certificates()?.first()?)
    }
}

macro_rules! delegate {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Tcp(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Unix(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Tls(inner) => Pin::new(inner).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        delegate!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(cx))
    }
}
