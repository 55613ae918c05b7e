//! A TCP relay that puts the API server some distance away.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::process::free_port;

/// It relays until the process ends.
pub struct DelayLine {
    pub port: u16,
}

impl DelayLine {
    /// `delay` applies in each direction.
    pub fn start(upstream: u16, delay: Duration) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).expect("a free port");
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let _ = TcpStream::connect(("127.0.0.1", upstream)).and_then(|far| {
                    relay(near.try_clone()?, far.try_clone()?, delay)?;
                    relay(far, near, delay)
                });
            }
        });
        Self { port }
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> std::io::Result<()> {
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
            to.write_all(&bytes)
        });
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
