//! Reads a reply one JSON value at a time, so that a list of any length needs memory for one item.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, stream::BoxStream};
use serde::Deserialize;
use serde_json::{Deserializer, value::RawValue};

use crate::Error;

/// etcd stores 1.5 MiB at most by default, and JSON escapes can make that six times longer.
pub(super) const LARGEST_VALUE: usize = 32 * 1024 * 1024;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListMeta {
    pub resource_version: String,
    pub r#continue: String,
}

pub(crate) struct JsonStream {
    chunks: BoxStream<'static, Result<Bytes, Error>>,
    buffer: BytesMut,
    /// How long the server may stay silent.
    patience: Duration,
}

impl JsonStream {
    pub(super) fn new(
        chunks: BoxStream<'static, Result<Bytes, Error>>,
        patience: Duration,
    ) -> Self {
        Self { chunks, buffer: BytesMut::new(), patience }
    }

    /// The next line of a watch, or `None` at its end.
    pub async fn line(&mut self) -> Result<Option<BytesMut>, Error> {
        let mut searched = 0;
        loop {
            if let Some(at) = memchr::memchr(b'\n', &self.buffer[searched..]) {
                return Ok(Some(self.buffer.split_to(searched + at + 1)));
            }
            searched = self.buffer.len();
            if !self.fill().await? {
                return Ok(None);
            }
        }
    }

    /// Hands each item of a list to `each`. Fails unless the whole list arrived.
    pub async fn list(
        mut self,
        each: &mut impl FnMut(&str) -> Result<(), Error>,
        on_meta: impl Fn(&ListMeta),
    ) -> Result<ListMeta, Error> {
        let mut meta = None;
        self.punctuation(b"{").await?;
        loop {
            let field: String = self.value(|json| Ok(serde_json::from_str(json)?)).await?;
            self.punctuation(b":").await?;
            match field.as_str() {
                "metadata" => {
                    on_meta(meta.insert(self.value(|json| Ok(serde_json::from_str(json)?)).await?))
                }
                "items" if self.peek().await? == b'[' => self.items(each).await?,
                _ => self.value(|_| Ok(())).await?,
            }
            if self.punctuation(b",}").await? == b'}' {
                // Reading to the end lets the stream close normally instead of being reset.
                while self.fill().await? {}
                let meta = meta.filter(|meta: &ListMeta| !meta.resource_version.is_empty());
                return meta
                    .ok_or_else(|| Error::Other("the reply to a list is not a list".into()));
            }
        }
    }

    async fn items(
        &mut self,
        each: &mut impl FnMut(&str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.punctuation(b"[").await?;
        if self.peek().await? == b']' {
            self.buffer.advance(1);
            return Ok(());
        }
        loop {
            self.value(&mut *each).await?;
            if self.punctuation(b",]").await? == b']' {
                return Ok(());
            }
        }
    }

    async fn value<T>(&mut self, read: impl FnOnce(&str) -> Result<T, Error>) -> Result<T, Error> {
        loop {
            let mut values = Deserializer::from_slice(&self.buffer).into_iter::<&RawValue>();
            let (value, end) = (values.next(), values.byte_offset());
            let problem = match value {
                // A number that ends with the buffer may go on in the next chunk.
                Some(Ok(value)) if end < self.buffer.len() => {
                    let result = read(value.get());
                    self.buffer.advance(end);
                    return result;
                }
                Some(Err(error)) if !error.is_eof() => return Err(error.into()),
                _ => cut_short(),
            };
            // Doubling keeps the retries on one large value linear.
            let had = self.buffer.len();
            while self.buffer.len() <= 2 * had && self.fill().await? {}
            if self.buffer.len() == had {
                return Err(problem);
            }
        }
    }

    async fn punctuation(&mut self, expected: &[u8]) -> Result<u8, Error> {
        let byte = self.peek().await?;
        self.buffer.advance(1);
        expected.contains(&byte).then_some(byte).ok_or(Error::Unreadable { column: 0 })
    }

    async fn peek(&mut self) -> Result<u8, Error> {
        loop {
            match self.buffer.first() {
                Some(byte) if byte.is_ascii_whitespace() => self.buffer.advance(1),
                Some(byte) => return Ok(*byte),
                None => {
                    if !self.fill().await? {
                        return Err(cut_short());
                    }
                }
            }
        }
    }

    async fn fill(&mut self) -> Result<bool, Error> {
        if self.buffer.len() > LARGEST_VALUE {
            return Err(Error::Other("an object in the reply is larger than 32 MiB".into()));
        }
        let chunk = tokio::time::timeout(self.patience, self.chunks.next())
            .await
            .map_err(|_| Error::Other("the API server's reply stalled".into()))?;
        Ok(chunk.transpose()?.map(|chunk| self.buffer.extend_from_slice(&chunk)).is_some())
    }
}

fn cut_short() -> Error {
    Error::Other("the API server's reply was cut short".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEMS: [&str; 3] = [r#"{"a":"]},\"é"}"#, r#"{"items":[1,{"b":null}]}"#, "{}"];

    fn list() -> String {
        let items = ITEMS.join(" ,\n");
        format!(r#"{{"kind":"L","n":123,"items": [{items}],"metadata":{{"resourceVersion":"7"}}}}"#)
    }

    fn chunked(bytes: &[u8], rng: &mut fastrand::Rng) -> JsonStream {
        let chunks: Vec<_> =
            bytes.chunks(rng.usize(1..40)).map(Bytes::copy_from_slice).map(Ok).collect();
        JsonStream::new(futures::stream::iter(chunks).boxed(), Duration::from_secs(1))
    }

    async fn items(stream: JsonStream) -> Result<Vec<String>, Error> {
        let mut items = Vec::new();
        let mut keep = |item: &str| {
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
            assert_eq!(items(chunked(list().as_bytes(), &mut rng)).await.unwrap(), ITEMS);
        }
    }

    #[tokio::test]
    async fn a_partial_reply_is_never_taken_for_a_shorter_list() {
        let (list, mut rng) = (list(), fastrand::Rng::with_seed(7));
        for cut in 0..list.len() {
            assert!(items(chunked(&list.as_bytes()[..cut], &mut rng)).await.is_err(), "{cut}");
        }
        assert!(items(chunked(br#"{"ok":true}"#, &mut rng)).await.is_err());
    }

    #[tokio::test]
    async fn an_empty_list_may_be_null() {
        for none in ["[]", "null"] {
            let list = format!(r#"{{"metadata":{{"resourceVersion":"7"}},"items":{none}}}"#);
            let stream = chunked(list.as_bytes(), &mut fastrand::Rng::with_seed(8));
            assert!(items(stream).await.unwrap().is_empty());
        }
    }

    #[tokio::test]
    async fn a_watch_yields_whole_lines_only() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..50 {
            let mut stream = chunked(b"one\ntwo\nthr", &mut rng);
            assert_eq!(stream.line().await.unwrap().unwrap(), "one\n");
            assert_eq!(stream.line().await.unwrap().unwrap(), "two\n");
            assert!(stream.line().await.unwrap().is_none());
        }
    }
}
