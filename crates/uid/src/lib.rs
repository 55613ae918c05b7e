//! An object's UID. The caches hold several for each token, so the usual kind takes no allocation.

use std::{fmt, sync::Arc};

use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Uid(Form);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Form {
    #[default]
    Empty,
    /// Written as the API server writes it. UIDs are compared as text, so no other spelling is.
    Usual(Uuid),
    Other(Arc<str>),
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let is_usual = text.len() == 36 && !text.bytes().any(|byte| byte.is_ascii_uppercase());
        Self(match Uuid::try_parse(text) {
            Ok(uuid) if is_usual => Form::Usual(uuid),
            _ if text.is_empty() => Form::Empty,
            _ => Form::Other(text.into()),
        })
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Empty => Ok(()),
            Form::Usual(uuid) => uuid.fmt(f),
            Form::Other(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reads_back_and_equals_only_itself() {
        let usual = "729d4be8-c9f1-4c95-b6b5-2c5451857904";
        let texts = [
            usual,
            &usual.to_uppercase(),
            &usual.replace('-', ""),
            &format!("{{{usual}}}"),
            "1",
            "",
        ];
        for (one, other) in texts.iter().flat_map(|one| texts.map(|other| (*one, other))) {
            assert_eq!(
                (&*Uid::from(one).to_string(), Uid::from(one) == Uid::from(other)),
                (one, one == other)
            );
        }
    }
}
