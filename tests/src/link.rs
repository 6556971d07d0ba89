//! A loopback link to a server, which a test can freeze. What is sent meanwhile arrives once it thaws.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::RUNTIME;

#[derive(Clone)]
pub struct Link {
    pub address: String,
    is_frozen: Arc<AtomicBool>,
    /// The link freezes by itself before it passes these bytes on, the first time that it sees them.
    trigger: Arc<Mutex<Option<&'static str>>>,
}

impl Link {
    /// `server` is a host and a port, after any scheme.
    pub fn to(server: &str) -> Self {
        let server = server.rsplit("//").next().unwrap().to_owned();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let link = Self { address, is_frozen: Arc::default(), trigger: Arc::default() };
        let shared = link.clone();
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let Ok(server) = TcpStream::connect(&server).await else { continue };
                let (from_client, to_client) = client.into_split();
                let (from_server, to_server) = server.into_split();
                tokio::spawn(shared.clone().carry(from_client, to_server));
                tokio::spawn(shared.clone().carry(from_server, to_client));
            }
        });
        link
    }

    async fn carry(self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            let is_seen = |trigger: &mut &str| String::from_utf8_lossy(&buffer[..count]).contains(*trigger);
            if self.trigger.lock().unwrap().take_if(is_seen).is_some() {
                self.freeze();
            }
            while self.is_frozen() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            if to.write_all(&buffer[..count]).await.is_err() {
                break;
            }
        }
    }

    pub fn freeze(&self) {
        self.is_frozen.store(true, Ordering::SeqCst);
    }

    pub fn freeze_at(&self, trigger: &'static str) {
        *self.trigger.lock().unwrap() = Some(trigger);
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen.load(Ordering::SeqCst)
    }

    pub fn thaw(&self) {
        self.is_frozen.store(false, Ordering::SeqCst);
    }
}
