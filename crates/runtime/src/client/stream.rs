//! Reads a reply one object at a time, so that a list of any length needs memory for one item.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, stream::BoxStream};
use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};

use crate::{
    Error,
    protobuf::{self, CONTENT, MAGIC},
};

/// etcd stores 1.5 MiB at most by default.
pub(super) const LARGEST_VALUE: usize = 32 * 1024 * 1024;
const LIST_METADATA: u32 = 1;
const LIST_ITEM: u32 = 2;

#[derive(Message)]
pub(crate) struct ListMeta {
    #[prost(string, tag = 2)]
    pub resource_version: String,
    #[prost(string, tag = 3)]
    pub r#continue: String,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Event {
    #[prost(string, tag = 1)]
    r#type: String,
    #[prost(message, required, tag = 2)]
    object: Embedded,
}

#[derive(Message)]
#[prost(skip_debug)]
struct Embedded {
    #[prost(bytes = "bytes", tag = 1)]
    envelope: Bytes,
}

pub(crate) struct Stream {
    chunks: BoxStream<'static, Result<Bytes, Error>>,
    buffer: BytesMut,
    /// How many bytes have entered the buffer.
    received: u64,
    /// How long the server may stay silent.
    patience: Duration,
}

impl Stream {
    pub(super) fn new(
        chunks: BoxStream<'static, Result<Bytes, Error>>,
        patience: Duration,
    ) -> Self {
        Self { chunks, buffer: BytesMut::new(), received: 0, patience }
    }

    /// The type and the object of a watch's next event, or `None` at its end.
    pub async fn event(&mut self) -> Result<Option<(String, Bytes)>, Error> {
        if !self.has(size_of::<u32>()).await? {
            return Ok(None);
        }
        let length = self.buffer.get_u32() as usize;
        if !self.has(length).await? {
            return Ok(None);
        }
        let Event { r#type, object } = Event::decode(self.take(length).await?)?;
        Ok(Some((r#type, protobuf::unwrap(object.envelope)?)))
    }

    /// Hands each item of a list to `each`. Fails unless the whole list arrived.
    pub async fn list(
        mut self,
        each: &mut impl FnMut(&[u8]) -> Result<(), Error>,
        on_meta: impl Fn(&ListMeta),
    ) -> Result<ListMeta, Error> {
        if self.take(MAGIC.len()).await? != MAGIC {
            return Err(Error::NotProtobuf);
        }
        let end = loop {
            match self.header().await? {
                (CONTENT, length) => break self.position().saturating_add(length as u64),
                (_, length) => drop(self.take(length).await?),
            }
        };
        let mut meta = None;
        while self.position() < end {
            let (number, length) = self.header().await?;
            let value = self.take(length).await?;
            match number {
                LIST_METADATA => on_meta(meta.insert(ListMeta::decode(value)?)),
                LIST_ITEM => each(&value)?,
                _ => {}
            }
        }
        // Reading to the end lets the stream close normally instead of being reset.
        while self.has(self.buffer.len() + 1).await? {}
        meta.filter(|meta| !meta.resource_version.is_empty())
            .ok_or_else(|| Error::Other("the reply to a list is not a list".into()))
    }

    /// The number and the length of the next field.
    async fn header(&mut self) -> Result<(u32, usize), Error> {
        const LONGEST_HEADER: usize = 15;
        let is_cut = !self.has(LONGEST_HEADER).await?;
        let header = decode_key(&mut self.buffer).and_then(|(number, wire_type)| {
            Ok((number, wire_type, decode_varint(&mut self.buffer)?))
        });
        match header {
            Ok((number, WireType::LengthDelimited, length)) => {
                Ok((number, length.try_into().map_err(|_| Error::Malformed)?))
            }
            Err(_) if is_cut => Err(cut_short()),
            _ => Err(Error::Malformed),
        }
    }

    fn position(&self) -> u64 {
        self.received - self.buffer.len() as u64
    }

    async fn take(&mut self, length: usize) -> Result<Bytes, Error> {
        let arrived = self.has(length).await?;
        arrived.then(|| self.buffer.split_to(length).freeze()).ok_or_else(cut_short)
    }

    /// Waits until the buffer holds this much. False if the reply ends first.
    async fn has(&mut self, length: usize) -> Result<bool, Error> {
        if length > LARGEST_VALUE {
            return Err(Error::Other("an object in the reply is larger than 32 MiB".into()));
        }
        while self.buffer.len() < length {
            let chunk = tokio::time::timeout(self.patience, self.chunks.next())
                .await
                .map_err(|_| Error::Other("the API server's reply stalled".into()))?;
            let Some(chunk) = chunk.transpose()? else { return Ok(false) };
            self.received += chunk.len() as u64;
            self.buffer.extend_from_slice(&chunk);
        }
        Ok(true)
    }
}

fn cut_short() -> Error {
    Error::Other("the API server's reply was cut short".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Resource, protobuf::Fields};

    const THINGS: Resource = Resource::new("v1", "Thing", "things");
    const ITEMS: [&[u8]; 3] = [&[0xff; 300], b"", b"k8s\0"];

    fn list(items: &[&[u8]]) -> Bytes {
        let mut list = Fields::default();
        let meta = ListMeta { resource_version: "7".into(), ..ListMeta::default() };
        list.push(LIST_METADATA, &meta.encode_to_vec());
        items.iter().for_each(|item| list.push(LIST_ITEM, item));
        protobuf::wrap(THINGS, list.bytes().into())
    }

    fn chunked(bytes: &[u8], rng: &mut fastrand::Rng) -> Stream {
        let chunks: Vec<_> =
            bytes.chunks(rng.usize(1..40)).map(Bytes::copy_from_slice).map(Ok).collect();
        Stream::new(futures::stream::iter(chunks).fuse().boxed(), Duration::from_secs(1))
    }

    async fn items(stream: Stream) -> Result<Vec<Vec<u8>>, Error> {
        let mut items = Vec::new();
        let mut keep = |item: &[u8]| {
            items.push(item.to_owned());
            Ok(())
        };
        assert_eq!(stream.list(&mut keep, |_| {}).await?.resource_version, "7");
        Ok(items)
    }

    #[tokio::test]
    async fn a_list_reads_the_same_however_it_is_chunked() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let sent = &ITEMS[..rng.usize(..=ITEMS.len())];
            assert_eq!(items(chunked(&list(sent), &mut rng)).await.unwrap(), sent);
        }
    }

    #[tokio::test]
    async fn a_partial_reply_is_never_taken_for_a_shorter_list() {
        let (list, mut rng) = (list(&ITEMS), fastrand::Rng::with_seed(7));
        for cut in 0..list.len() {
            assert!(items(chunked(&list[..cut], &mut rng)).await.is_err(), "{cut}");
        }
        for other in [r#"{"items":[]}"#.into(), protobuf::wrap(THINGS, vec![])] {
            assert!(items(chunked(&other, &mut rng)).await.is_err());
        }
    }

    #[tokio::test]
    async fn a_watch_yields_whole_events_only() {
        let mut rng = fastrand::Rng::with_seed(9);
        let frames = ITEMS.map(|item| {
            let object = Embedded { envelope: protobuf::wrap(THINGS, item.into()) };
            let event = Event { r#type: "ADDED".into(), object }.encode_to_vec();
            [&(event.len() as u32).to_be_bytes(), &*event].concat()
        });
        for cut in 0..frames[2].len() {
            let watch = [&frames[0], &frames[1], &frames[2][..cut]].concat();
            let mut stream = chunked(&watch, &mut rng);
            for item in &ITEMS[..2] {
                assert_eq!(
                    stream.event().await.unwrap().unwrap(),
                    ("ADDED".into(), (*item).into())
                );
            }
            assert!(stream.event().await.unwrap().is_none());
        }
    }

    #[tokio::test]
    async fn an_oversized_object_is_refused_before_it_arrives() {
        let mut stream = chunked(&u32::MAX.to_be_bytes(), &mut fastrand::Rng::with_seed(8));
        assert!(stream.event().await.unwrap_err().to_string().contains("larger than 32 MiB"));
    }
}
