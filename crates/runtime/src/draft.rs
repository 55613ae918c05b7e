//! A whole object on its way to the API server, fields unknown to us included.

use crate::{
    Error,
    protobuf::{Fields, values_at},
};

const METADATA: u32 = 1;
const NAME: u32 = 1;
const LABELS: u32 = 11;
const ANNOTATIONS: u32 = 12;
const MANAGED_FIELDS: u32 = 17;

#[derive(Clone, PartialEq, Eq)]
pub struct Draft {
    metadata: Fields,
    /// All but the metadata.
    pub fields: Fields,
}

impl Draft {
    /// An object to create.
    pub fn new(name: &str, fields: Fields) -> Self {
        let mut metadata = Fields::default();
        metadata.push(NAME, name.as_bytes());
        Self { metadata, fields }
    }

    /// A stored object to edit. It leaves out `managedFields`, which the API server then keeps.
    pub fn of(object: &[u8]) -> Result<Self, Error> {
        Ok(Self {
            metadata: Fields::without(&values_at(object, &[METADATA])?.concat(), MANAGED_FIELDS)?,
            fields: Fields::without(object, METADATA)?,
        })
    }

    pub fn label(&mut self, key: &str, value: &str) {
        self.metadata.set_entry(LABELS, key, Some(value));
    }

    /// `None` removes the annotation.
    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        self.metadata.set_entry(ANNOTATIONS, key, value);
    }

    pub fn annotations(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.metadata.entries(ANNOTATIONS)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut head = Fields::default();
        head.push(METADATA, self.metadata.bytes());
        [head.bytes(), self.fields.bytes()].concat()
    }
}

/// Each `managedFields` entry of an object, as its manager and the JSON that lists what it owns.
pub fn managers(object: &[u8]) -> Result<Vec<(String, String)>, Error> {
    const MANAGER: &[u32] = &[1];
    const OWNED: &[u32] = &[7, 1];
    let read = |entry| {
        let text = |path| {
            Ok::<_, Error>(String::from_utf8_lossy(&values_at(entry, path)?.concat()).into())
        };
        Ok((text(MANAGER)?, text(OWNED)?))
    };
    values_at(object, &[METADATA, MANAGED_FIELDS])?.into_iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(fields: &[(u32, &[u8])]) -> Vec<u8> {
        let mut message = Fields::default();
        fields.iter().for_each(|(number, value)| message.push(*number, value));
        message.bytes().into()
    }

    #[test]
    fn unknown_fields_are_carried_and_only_the_objects_own_managed_fields_are_left_out() {
        let object = |metadata: &[(u32, &[u8])]| {
            message(&[(METADATA, &message(metadata)), (MANAGED_FIELDS, b"new"), (90, b"\xff")])
        };
        let stored = object(&[(NAME, b"a"), (MANAGED_FIELDS, b"\xff"), (91, b"newer")]);
        assert_eq!(Draft::of(&stored).unwrap().encode(), object(&[(NAME, b"a"), (91, b"newer")]));
    }
}
