//! `rowgate health`, for images that have no HTTP client.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cli::Options;
use crate::config::Config;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Asks the readiness probe. With no `health_listen`, an open port must do: it opens only when all is loaded.
pub fn run(options: &Options) -> Result<()> {
    let config = Config::load(&options.config)?;
    let address = reachable(config.health_listen.unwrap_or(config.listen));
    let not_ready = || format!("the proxy on {address} is not ready");
    if config.health_listen.is_some() {
        let request = ureq::get(format!("http://{address}/readyz")).config();
        request.proxy(None).timeout_global(Some(TIMEOUT)).build().call().with_context(not_ready)?;
    } else {
        TcpStream::connect_timeout(&address, TIMEOUT).with_context(not_ready)?;
    }
    println!("{}", if options.json { r#"{"ready":true}"# } else { "ready" });
    Ok(())
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
