//! A TCP relay: a distant network, a link that stalls, or a balancer in front of a server.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use parking_lot::RwLock;

use crate::process::free_port;

/// As a balancer does while it looks for a server that is up.
const HOLD_WITHOUT_SERVER: Duration = Duration::from_secs(2);

/// It relays until the process ends.
pub struct Relay {
    pub port: u16,
    flow: Arc<RwLock<()>>,
}

impl Relay {
    /// `delay` applies in each direction.
    pub fn start(upstream: u16, delay: Duration) -> Self {
        Self::start_at(([127, 0, 0, 1], free_port()).into(), upstream, delay)
    }

    pub fn start_at(address: SocketAddr, upstream: u16, delay: Duration) -> Self {
        let (port, flow) = (address.port(), Arc::<RwLock<()>>::default());
        let listener = TcpListener::bind(address).expect("a free port");
        let shared = flow.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", upstream)) else {
                    thread::spawn(move || (thread::sleep(HOLD_WITHOUT_SERVER), drop(near)));
                    continue;
                };
                let _ = join(&near, &far, delay, &shared);
            }
        });
        Self { port, flow }
    }

    /// Delivers nothing, and closes nothing, until the guard is dropped.
    pub fn stall(&self) -> impl Drop {
        self.flow.write()
    }
}

pub(crate) fn join(
    near: &TcpStream,
    far: &TcpStream,
    delay: Duration,
    flow: &Arc<RwLock<()>>,
) -> std::io::Result<()> {
    relay(near, far, delay, flow.clone())?;
    relay(far, near, delay, flow.clone())
}

fn relay(
    from: &TcpStream,
    to: &TcpStream,
    delay: Duration,
    flow: Arc<RwLock<()>>,
) -> std::io::Result<()> {
    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
    to.set_nodelay(true)?;
    let (sender, in_transit) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].into()));
        }
    });
    thread::spawn(move || {
        let _ = in_transit.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            drop(flow.read());
            to.write_all(&bytes)
        });
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
