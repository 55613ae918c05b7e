//! An object's resourceVersion.

use std::fmt;

use arcstr::ArcStr;

/// The API server takes it for text. It is a number wherever etcd is behind it, and then needs no
/// allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    Number(u64),
    Text(ArcStr),
}

impl Version {
    pub fn number(&self) -> Option<u64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        match text.parse() {
            Ok(number) if !text.starts_with(['+', '0']) => Self::Number(number),
            _ => Self::Text(text.into()),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reads_back() {
        for text in ["12", "012", "+12", "0", "", "a", "18446744073709551616"] {
            assert_eq!(Version::from(text).to_string(), text);
            assert_eq!(Version::from(text).number(), (text == "12").then_some(12));
        }
    }
}
