//! Tells when a piece of work has ended, from a watch.
//!
//! It reads protobuf and metadata alone, which takes the least from the cores that it shares.

use std::{
    io::{BufReader, Read},
    thread::{self, JoinHandle},
    time::Instant,
};

use prost::Message;
use sa_testkit::{ControlPlane, Kind, wire};

/// Counts watch events of one type in the background.
pub struct Countdown(JoinHandle<Instant>);

impl Countdown {
    pub fn start(
        plane: &ControlPlane,
        kind: Kind,
        query: &str,
        counted: &'static str,
        mut count: usize,
    ) -> Self {
        let (api, query) = (plane.api.clone(), query.to_owned());
        let mut watch = api.watch_metadata(kind, &query, &api.cached_version(kind));
        Self(thread::spawn(move || {
            loop {
                let (mut frames, mut last) = (BufReader::with_capacity(1 << 16, watch), None);
                while let Some(event) = Event::read(&mut frames) {
                    count -= usize::from(event.r#type == counted);
                    if count == 0 {
                        return Instant::now();
                    }
                    last = Some(event);
                }
                // A busy server drops a watcher that falls behind.
                let version =
                    last.and_then(Event::version).expect("progress before the watch ended");
                watch = api.watch_metadata(kind, &query, &version);
            }
        }))
    }

    /// When the last of them came.
    pub fn end(self) -> Instant {
        self.0.join().expect("every event arrives")
    }
}

#[derive(Message)]
struct Event {
    #[prost(string, tag = 1)]
    r#type: String,
    #[prost(message, required, tag = 2)]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes, tag = 1)]
    raw: Vec<u8>,
}

impl Event {
    fn read(frames: &mut impl Read) -> Option<Self> {
        let mut length = [0; 4];
        frames.read_exact(&mut length).ok()?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        frames.read_exact(&mut frame).ok()?;
        Some(Self::decode(&*frame).expect("a watch event")).filter(|event| event.r#type != "ERROR")
    }

    fn version(self) -> Option<String> {
        Some(wire::Object::from_body(&self.object.raw)?.metadata.resource_version)
    }
}
