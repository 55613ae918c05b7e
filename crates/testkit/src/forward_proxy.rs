//! An HTTP and SOCKS5 proxy with a password. Whatever it is asked for, it connects to one local port.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use crate::{objects::encode, process::free_port, relay};

/// It serves until the process ends.
pub struct ForwardProxy {
    pub port: u16,
    tunnels: Arc<AtomicUsize>,
}

impl ForwardProxy {
    pub fn start(upstream: u16, user: &'static str, password: &'static str) -> Self {
        let (port, tunnels) = (free_port(), Arc::<AtomicUsize>::default());
        let (listener, count) =
            (TcpListener::bind(("127.0.0.1", port)).expect("a free port"), tunnels.clone());
        let serve = move |near: TcpStream| {
            let is_socks = read(&near, 1)? == [5];
            if if is_socks { socks(&near, user, password) } else { http(&near, user, password) }? {
                count.fetch_add(1, Ordering::Relaxed);
                relay::join(
                    &near,
                    &TcpStream::connect(("127.0.0.1", upstream))?,
                    Default::default(),
                    &Arc::default(),
                )?;
            }
            io::Result::Ok(())
        };
        thread::spawn(move || listener.incoming().flatten().for_each(|near| drop(serve(near))));
        Self { port, tunnels }
    }

    pub fn tunnels(&self) -> usize {
        self.tunnels.load(Ordering::Relaxed)
    }
}

fn http(mut near: &TcpStream, user: &str, password: &str) -> io::Result<bool> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(read(near, 1)?);
    }
    let admitted = String::from_utf8_lossy(&head).contains(&encode(format!("{user}:{password}")));
    near.write_all(format!("HTTP/1.1 {} -\r\n\r\n", if admitted { 200 } else { 407 }).as_bytes())?;
    Ok(admitted)
}

/// RFC 1928 and 1929, after the version's byte.
fn socks(near: &TcpStream, user: &str, password: &str) -> io::Result<bool> {
    let (counted, reply) =
        (|| read(near, read(near, 1)?[0].into()), |bytes: &[u8]| { near }.write_all(bytes));
    counted()?;
    reply(&[5, 2])?;
    read(near, 1)?;
    let admitted = [counted()?, counted()?] == [user.as_bytes(), password.as_bytes()];
    reply(&[1, (!admitted).into()])?;
    let _address = if read(near, 4)?[3] == 1 { read(near, 4) } else { counted() }?;
    let _port = read(near, 2)?;
    reply(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(admitted)
}

fn read(mut from: &TcpStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).map(|()| bytes)
}
