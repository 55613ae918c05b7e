//! An object's UID. The caches hold several for each token, so the usual kind takes no allocation,
//! and 16 bytes even in an `Option`.

use std::fmt;

use arcstr::ArcStr;
use uuid::{Uuid, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Uid(Form);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Form {
    #[default]
    Empty,
    /// A random UUID, spelled as the API server does, since UIDs are compared as text. In its
    /// `xxxxxxxx-xxxx-4xxx-Vxxx-xxxxxxxxxxxx`, the x's make 15 bytes.
    Usual([u8; 15], VariantDigit),
    Other(ArcStr),
}

/// Its spare values are where the compiler keeps the tags of `Form` and `Option`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum VariantDigit {
    Eight = 0x8,
    Nine = 0x9,
    A = 0xa,
    B = 0xb,
}

const VERSION_BYTE: usize = 6;
const VARIANT_BYTE: usize = 8;

fn pack(text: &str) -> Option<Form> {
    let is_canonical = text.len() == 36 && !text.bytes().any(|byte| byte.is_ascii_uppercase());
    let uuid = Uuid::try_parse(text).ok().filter(|_| is_canonical)?;
    let mut bytes = (uuid.get_version() == Some(Version::Random)).then(|| uuid.into_bytes())?;
    let variant = match bytes[VARIANT_BYTE] >> 4 {
        0x8 => VariantDigit::Eight,
        0x9 => VariantDigit::Nine,
        0xa => VariantDigit::A,
        0xb => VariantDigit::B,
        _ => return None,
    };
    // The last byte's two digits take the places of the 4 and the V.
    bytes[VERSION_BYTE] = bytes[15] & 0xf0 | bytes[VERSION_BYTE] & 0x0f;
    bytes[VARIANT_BYTE] = bytes[15] << 4 | bytes[VARIANT_BYTE] & 0x0f;
    Some(Form::Usual(*bytes.first_chunk()?, variant))
}

fn unpack(packed: &[u8; 15], variant: VariantDigit) -> Uuid {
    let mut bytes = [0; 16];
    bytes[..15].copy_from_slice(packed);
    bytes[15] = bytes[VERSION_BYTE] & 0xf0 | bytes[VARIANT_BYTE] >> 4;
    bytes[VERSION_BYTE] = 0x40 | bytes[VERSION_BYTE] & 0x0f;
    bytes[VARIANT_BYTE] = (variant as u8) << 4 | bytes[VARIANT_BYTE] & 0x0f;
    Uuid::from_bytes(bytes)
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let other = || if text.is_empty() { Form::Empty } else { Form::Other(text.into()) };
        Self(pack(text).unwrap_or_else(other))
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Empty => Ok(()),
            Form::Usual(packed, variant) => unpack(packed, *variant).fmt(f),
            Form::Other(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: &str = "729d4be8-c9f1-4c95-b6b5-2c5451857904";

    #[test]
    fn any_text_reads_back_and_equals_only_itself() {
        let mut texts = vec![USUAL.to_uppercase(), USUAL.replace('-', ""), format!("{{{USUAL}}}")];
        texts.extend(["1", ""].map(String::from));
        for at in 0..USUAL.len() {
            let with = |digit| format!("{}{digit:x}{}", &USUAL[..at], &USUAL[at + 1..]);
            texts.extend((0..16).map(with));
        }
        let uids = Vec::from_iter(texts.iter().map(|text| (text, Uid::from(&**text))));
        for (text, uid) in &uids {
            assert_eq!(&uid.to_string(), *text);
            assert!(uids.iter().all(|other| (other.1 == *uid) == (other.0 == *text)), "{text}");
        }
    }

    #[test]
    fn the_usual_kind_is_held_in_sixteen_bytes() {
        assert!(matches!(Uid::from(USUAL).0, Form::Usual(..)));
        assert_eq!(size_of::<Option<Uid>>(), 16);
    }
}
