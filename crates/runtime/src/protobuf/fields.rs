//! A message as a row of numbered fields. prost's own decoding drops the fields that it was not
//! told of, so an object that is written back is edited in this form.

use std::iter;

use prost::{
    Message,
    encoding::{self, DecodeContext, WireType},
};

use crate::Error;

/// A map is a repeated message with these two fields.
const KEY: u32 = 1;
const VALUE: u32 = 2;

/// Whatever is not edited keeps its bytes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields(Vec<u8>);

struct Field<'a> {
    number: u32,
    whole: &'a [u8],
    /// Without its number and length.
    value: &'a [u8],
}

impl Fields {
    pub fn of(message: &impl Message) -> Self {
        Self(message.encode_to_vec())
    }

    /// The fields of `message` but those with the number `omitted`.
    pub(crate) fn without(message: &[u8], omitted: u32) -> Result<Self, Error> {
        let mut kept = Vec::new();
        for field in fields(message) {
            let Field { number, whole, .. } = field?;
            if number != omitted {
                kept.extend_from_slice(whole);
            }
        }
        Ok(Self(kept))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Adds a text, bytes or message field.
    pub(crate) fn push(&mut self, number: u32, value: &[u8]) {
        encoding::encode_key(number, WireType::LengthDelimited, &mut self.0);
        encoding::encode_varint(value.len() as u64, &mut self.0);
        self.0.extend_from_slice(value);
    }

    /// Filters the values of a repeated field.
    pub fn retain(&mut self, number: u32, keep: impl Fn(&[u8]) -> bool) {
        self.filter(|field| field.number != number || keep(field.value));
    }

    /// Sets one key of a map, or with `None` removes it. Setting what is there changes no byte.
    pub fn set_entry(&mut self, number: u32, key: &str, value: Option<&str>) {
        let current = self.entries(number).filter(|entry| entry.0 == key.as_bytes()).last();
        if current.map(|entry| entry.1) == value.map(str::as_bytes) {
            return;
        }
        self.retain(number, |entry| last(entry, KEY) != key.as_bytes());
        if let Some(value) = value {
            let mut entry = Self::default();
            entry.push(KEY, key.as_bytes());
            entry.push(VALUE, value.as_bytes());
            self.push(number, &entry.0);
        }
    }

    /// The keys and values of a map.
    pub fn entries(&self, number: u32) -> impl Iterator<Item = (&[u8], &[u8])> {
        numbered(&self.0, number).map(|entry| (last(entry, KEY), last(entry, VALUE)))
    }

    /// Within a nested message, replaces the fields that `patch` sets.
    pub(crate) fn patch(&mut self, number: u32, patch: &impl Message) {
        let (mut nested, patch) = (Self(last(&self.0, number).into()), patch.encode_to_vec());
        nested.filter(|field| numbered(&patch, field.number).next().is_none());
        nested.0.extend(patch);
        self.retain(number, |_| false);
        self.push(number, &nested.0);
    }

    fn filter(&mut self, keep: impl Fn(&Field<'_>) -> bool) {
        let kept = fields(&self.0).flatten().filter(keep).map(|field| field.whole);
        self.0 = Vec::from_iter(kept).concat();
    }
}

/// Every value at the end of a path of field numbers, through repeated fields too.
pub fn values_at<'a>(message: &'a [u8], path: &[u32]) -> Result<Vec<&'a [u8]>, Error> {
    let [number, rest @ ..] = path else { return Ok(vec![message]) };
    let mut values = Vec::new();
    for field in fields(message) {
        let field = field?;
        if field.number == *number {
            values.extend(values_at(field.value, rest)?);
        }
    }
    Ok(values)
}

fn numbered(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    fields(message).flatten().filter(move |field| field.number == number).map(|field| field.value)
}

fn last(message: &[u8], number: u32) -> &[u8] {
    numbered(message, number).last().unwrap_or_default()
}

/// Ends after the first error.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Error>> {
    iter::from_fn(move || {
        (!rest.is_empty()).then(|| take_field(&mut rest).inspect_err(|_| rest = &[]))
    })
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Result<Field<'a>, Error> {
    let whole = *rest;
    let (number, wire_type) = encoding::decode_key(rest)?;
    let mut value = *rest;
    encoding::skip_field(wire_type, number, rest, DecodeContext::default())?;
    if wire_type == WireType::LengthDelimited {
        encoding::decode_varint(&mut value)?;
    }
    let [whole, value] = [whole, value].map(|from| &from[..from.len() - rest.len()]);
    Ok(Field { number, whole, value })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protobuf::Map;

    /// What a later Kubernetes might send: a field of each wire type, around a map.
    #[derive(Clone, PartialEq, Message)]
    struct Later {
        #[prost(int64, optional, tag = 1)]
        varint: Option<i64>,
        #[prost(btree_map = "string, bytes", tag = 2)]
        map: Map,
        #[prost(double, tag = 3)]
        wide: f64,
        #[prost(fixed32, tag = 4)]
        narrow: u32,
        #[prost(message, optional, boxed, tag = 5000)]
        nested: Option<Box<Later>>,
    }

    fn later(rng: &mut fastrand::Rng) -> Later {
        let map = ["a", "b"].map(|key| (key.into(), vec![rng.u8(..); rng.usize(..300)])).into();
        Later { varint: Some(rng.i64(..)), map, wide: rng.f64(), narrow: rng.u32(..), nested: None }
    }

    #[test]
    fn editing_a_map_changes_that_key_and_nothing_else() {
        let mut rng = fastrand::Rng::with_seed(10);
        for _ in 0..200 {
            let mut model = Later { nested: Some(later(&mut rng).into()), ..later(&mut rng) };
            let mut edited = Fields::of(&model);
            for _ in 0..10 {
                let key = ["", "a", "b", "ab"][rng.usize(..4)];
                let value = rng.bool().then(|| "é".repeat(rng.usize(..3) * 70));
                let (before, model_before) = (edited.clone(), model.clone());
                edited.set_entry(2, key, value.as_deref());
                match value {
                    Some(value) => model.map.insert(key.into(), value.into()),
                    None => model.map.remove(key),
                };
                assert_eq!(Later::decode(edited.bytes()).unwrap(), model);
                assert_eq!(edited.entries(2).count(), model.map.len());
                assert_eq!(edited == before, model == model_before);
            }
        }
    }

    #[test]
    fn a_patch_leaves_the_nested_fields_that_it_does_not_set() {
        let before = later(&mut fastrand::Rng::with_seed(11));
        let holding = |nested: Later| Later { nested: Some(nested.into()), ..before.clone() };
        let mut edited = Fields::of(&holding(before.clone()));
        edited.patch(5000, &Later { varint: Some(0), ..Later::default() });
        let expected = holding(Later { varint: Some(0), ..before.clone() });
        assert_eq!(Later::decode(edited.bytes()).unwrap(), expected);
        assert_eq!(values_at(edited.bytes(), &[5000, 1]).unwrap(), [[0]]);
    }

    #[test]
    fn a_damaged_message_is_refused_whenever_prost_would_refuse_it() {
        let mut rng = fastrand::Rng::with_seed(12);
        for _ in 0..2000 {
            let mut message = later(&mut rng).encode_to_vec();
            message.truncate(rng.usize(1..=message.len()));
            let at = rng.usize(..message.len());
            message[at] = rng.u8(..);
            let is_whole = <()>::decode(&*message).is_ok();
            assert_eq!(Fields::without(&message, 1).is_ok(), is_whole);
            assert_eq!(values_at(&message, &[2]).is_ok(), is_whole);
        }
    }
}
