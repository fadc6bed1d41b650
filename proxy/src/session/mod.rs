//! One client's statements, from its frames to Postgres and back.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::listener::Login;
use crate::runtime::Runtime;

#[derive(Default)]
pub struct Cancels {}

impl Cancels {
    pub async fn cancel(&self, _process: i32, _secret: &[u8]) {}
}

pub async fn run<S: AsyncRead + AsyncWrite + Unpin + Send>(
    _stream: S,
    _login: Login,
    _runtime: Arc<Runtime>,
) {
}
