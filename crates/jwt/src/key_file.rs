//! The signer's key file: PEM blocks, whose headers say where each key is held and when it signs.
//!
//! Which key signs follows from the file and the clock alone, so signers with the same file switch
//! together. Edits work on the text, and leave every other line as it is.

use std::{ops::RangeInclusive, sync::Arc};

use chrono::{DateTime, SecondsFormat, Utc};
use pem::{EncodeConfig, LineEnding, Pem};

use crate::{KeyError, PublicKey, SigningKey, blocks};

const SIGNS_FROM: &str = "Signs-From";
const SIGNED_UNTIL: &str = "Signed-Until";
const HIDDEN: &str = "Hidden";
const PKCS11: &str = "PKCS11";
const TRANSIT: &str = "Transit";
const KEY_ID: &str = "Key-ID";
/// The label of the block that stays when a key is retired. It tells a running signer that the removal
/// is meant, and holds no key, since Go reads one whatever the label.
const RETIRED: &str = "RETIRED KEY";

type Time = DateTime<Utc>;

pub struct KeyFile {
    text: String,
    pub entries: Vec<Entry>,
    /// Key ids, each with the time from which it signed, if it did.
    retired: Vec<(String, Option<Time>)>,
}

pub struct Entry {
    pub public: PublicKey,
    /// `None` for a key that only verifies.
    pub holder: Option<Holder>,
    pub signs_from: Option<Time>,
    pub is_hidden: bool,
    signed_until: Option<Time>,
    block: Pem,
    lines: RangeInclusive<usize>,
}

#[derive(Clone)]
pub enum Holder {
    File(Arc<SigningKey>),
    Elsewhere(Reference),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Pkcs11(String),
    Transit(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Signing,
    /// It verifies, and will sign.
    Published,
    Hidden,
    Verifying,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Signing => "signing",
            Self::Published => "published",
            Self::Hidden => "hidden",
            Self::Verifying => "verifying",
        }
    }
}

impl Holder {
    pub fn name(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Elsewhere(Reference::Pkcs11(_)) => "pkcs11",
            Self::Elsewhere(Reference::Transit(_)) => "transit",
        }
    }
}

impl KeyFile {
    /// A damaged key is an error, since leaving it out would revoke its tokens.
    pub fn parse(bytes: &[u8]) -> Result<Self, KeyError> {
        let (text, mut entries, mut retired) = (blocks::text(bytes), Vec::new(), Vec::new());
        for block in blocks::split(&text) {
            let (pem, bad) = (
                block.pem.clone().ok_or(KeyError::Damaged(block.line))?,
                KeyError::BadHeader(block.line),
            );
            let header = |name: &str| {
                pem.headers()
                    .iter()
                    .find(|it| it.0.eq_ignore_ascii_case(name))
                    .map(|it| it.1.to_owned())
            };
            let [Ok(signs_from), Ok(signed_until)] = [SIGNS_FROM, SIGNED_UNTIL]
                .map(|name| header(name).map(|time| time.parse()).transpose())
            else {
                return Err(bad);
            };
            let reference =
                header(PKCS11).map(Reference::Pkcs11).or(header(TRANSIT).map(Reference::Transit));
            let (public, holder) = match block.label {
                "PUBLIC KEY" | "RSA PUBLIC KEY" => {
                    (PublicKey::from_der(pem.contents()), reference.map(Holder::Elsewhere))
                }
                "CERTIFICATE" => (PublicKey::from_certificate(pem.contents()), None),
                label if label.ends_with("PRIVATE KEY") => {
                    let key = SigningKey::read(&block)?;
                    (Some(key.public().clone()), Some(Holder::File(key.into())))
                }
                RETIRED => {
                    retired.push((header(KEY_ID).ok_or(bad)?, signs_from));
                    continue;
                }
                _ => continue,
            };
            let is_hidden = header(HIDDEN).is_some_and(|value| value.eq_ignore_ascii_case("true"));
            let (public, holder) =
                (public.ok_or(KeyError::Unsupported(block.line))?, holder.filter(|_| !is_hidden));
            entries.push(Entry {
                public,
                holder,
                signs_from,
                is_hidden,
                signed_until,
                block: pem,
                lines: block.line..=block.last_line,
            });
        }
        // A key that comes back, as when two files are joined, stays retired.
        entries.retain(|entry: &Entry| retired.iter().all(|(id, _)| *id != **entry.public.id()));
        Ok(Self { text, entries, retired })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn has_retired(&self, key_id: &str) -> bool {
        self.retired.iter().any(|(id, _)| id == key_id)
    }

    /// The one whose time came last or, before any has, the first that names no time. Failing that,
    /// the clock is behind, and the earliest signs.
    pub fn signer(&self, now: Time) -> Option<&Entry> {
        let able = || self.entries.iter().filter(|entry| entry.holder.is_some());
        let started = able().filter(|entry| entry.signs_from.is_some_and(|from| from <= now));
        started
            .max_by_key(|entry| entry.signs_from)
            .or_else(|| able().min_by_key(|entry| entry.signs_from))
    }

    /// The same, or why there is none.
    pub fn require_signer(&self, now: Time) -> Result<&Entry, KeyError> {
        self.signer(now).ok_or_else(|| {
            SigningKey::parse(self.text.as_bytes())
                .err()
                .unwrap_or(KeyError::NoKey("all its private keys are retired or hidden"))
        })
    }

    /// Each key once, though a file may hold both its halves.
    pub fn keys(&self, now: Time) -> Vec<(&Entry, State)> {
        let signer = self.signer(now).map(|signer| signer.public.id());
        let mut keys: Vec<(&Entry, State)> = Vec::new();
        for entry in &self.entries {
            let state = match entry.holder {
                Some(_) if signer == Some(entry.public.id()) => State::Signing,
                Some(_) if entry.signs_from > Some(now) => State::Published,
                _ if entry.is_hidden => State::Hidden,
                _ => State::Verifying,
            };
            match keys.iter_mut().find(|(known, _)| known.public.id() == entry.public.id()) {
                Some(known)
                    if (state, entry.holder.is_none()) < (known.1, known.0.holder.is_none()) =>
                {
                    *known = (entry, state)
                }
                Some(_) => {}
                None => keys.push((entry, state)),
            }
        }
        keys
    }

    /// When another key took over from this one, or will. `None` if the file does not say.
    pub fn signs_until(&self, entry: &Entry) -> Option<Time> {
        let order = |entry: &Entry| (entry.signs_from, *entry.lines.start());
        let later = self
            .entries
            .iter()
            .filter(|other| other.public.id() != entry.public.id() && order(other) > order(entry));
        let retired =
            self.retired.iter().map(|(_, from)| *from).filter(|from| *from > entry.signs_from);
        let next = later.map(|other| other.signs_from).chain(retired).flatten().min();
        entry.signed_until.or(next.filter(|_| entry.holder.is_some()))
    }

    /// Takes PKCS#8.
    pub fn with_private_key(&self, der: Vec<u8>, signs_from: Time) -> Result<Self, KeyError> {
        self.edited(
            None,
            &encode(&Pem::new("PRIVATE KEY", der), &[(SIGNS_FROM, &format(signs_from))]),
        )
    }

    pub fn with_reference(
        &self,
        public: &PublicKey,
        reference: &Reference,
        signs_from: Time,
    ) -> Result<Self, KeyError> {
        let (block, from) = (Pem::new("PUBLIC KEY", public.der()), format(signs_from));
        self.edited(None, &encode(&block, &[reference.header(), (SIGNS_FROM, &from)]))
    }

    /// With no time, it only verifies, unless it is all that can sign.
    pub fn with_start(&self, entry: &Entry, signs_from: Option<Time>) -> Result<Self, KeyError> {
        let from = signs_from.map(format);
        let mut headers = Vec::from_iter(
            entry.block.headers().iter().filter(|(name, _)| !name.eq_ignore_ascii_case(SIGNS_FROM)),
        );
        headers.extend(from.as_deref().map(|from| (SIGNS_FROM, from)));
        let block = Pem::new(entry.block.tag(), entry.block.contents());
        self.edited(Some(&entry.public), &encode(&block, &headers))
    }

    /// With `hide`, its public half stays, and goes on verifying.
    pub fn without(&self, entry: &Entry, hide: bool, now: Time) -> Result<Self, KeyError> {
        let from = entry.signs_from.filter(|from| *from <= now).map(format);
        let (block, header) = match hide {
            true => (Pem::new("PUBLIC KEY", entry.public.der()), (HIDDEN, "true")),
            false => (Pem::new(RETIRED, format(now)), (KEY_ID, &**entry.public.id())),
        };
        let is_signing =
            self.signer(now).is_some_and(|signer| signer.public.id() == entry.public.id());
        let until = self
            .signs_until(entry)
            .filter(|until| *until <= now)
            .or(is_signing.then_some(now))
            .map(format);
        let times = [(SIGNS_FROM, &from), (SIGNED_UNTIL, &until)]
            .map(|(name, time)| Some((name, time.as_deref()?)));
        let headers = Vec::from_iter([header].into_iter().chain(times.into_iter().flatten()));
        self.edited(Some(&entry.public), &encode(&block, &headers))
    }

    fn edited(&self, removed: Option<&PublicKey>, added: &str) -> Result<Self, KeyError> {
        let gone = Vec::from_iter(
            self.entries
                .iter()
                .filter(|entry| Some(entry.public.id()) == removed.map(PublicKey::id)),
        );
        let lines = self.text.split_inclusive('\n').zip(1..);
        let mut text = String::from_iter(
            lines
                .filter(|(_, at)| !gone.iter().any(|it| it.lines.contains(at)))
                .map(|(line, _)| line),
        );
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        Self::parse((text + added).as_bytes())
    }
}

impl Reference {
    fn header(&self) -> (&'static str, &str) {
        match self {
            Self::Pkcs11(uri) => (PKCS11, uri),
            Self::Transit(url) => (TRANSIT, url),
        }
    }
}

fn format(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true).replace(".000", "")
}

/// The `pem` crate writes no header whose value has a colon.
fn encode(block: &Pem, headers: &[(&str, &str)]) -> String {
    let headers =
        String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\n")));
    pem::encode_config(block, EncodeConfig::new().set_line_ending(LineEnding::LF)).replacen(
        '\n',
        &format!("\n{headers}\n"),
        1,
    )
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    fn pair() -> rcgen::KeyPair {
        rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
    }

    fn hour(hours: i64) -> Time {
        Time::UNIX_EPOCH + TimeDelta::hours(hours)
    }

    fn states(file: &KeyFile, hours: i64) -> Vec<&'static str> {
        file.keys(hour(hours)).iter().map(|(_, state)| state.name()).collect()
    }

    #[test]
    fn a_file_without_headers_signs_with_its_first_private_key() {
        let [other, first, second] = [(); 3].map(|()| pair());
        let text = [
            other.public_key_pem(),
            first.public_key_pem(),
            first.serialize_pem(),
            second.serialize_pem(),
        ]
        .concat();
        assert_eq!(
            states(&KeyFile::parse(text.as_bytes()).unwrap(), 0),
            ["verifying", "signing", "verifying"]
        );
    }

    #[test]
    fn keys_take_over_on_time_however_the_file_is_saved() {
        let public = PublicKey::parse_all(pair().public_key_pem().as_bytes()).unwrap().remove(0);
        let reference = Reference::Pkcs11("pkcs11:token=a;object=b?module-path=/c.so".into());
        let start = format!("a note\n{}", pair().serialize_pem().trim_end());
        let file = KeyFile::parse(start.as_bytes())
            .unwrap()
            .with_reference(&public, &reference, hour(2))
            .unwrap();
        let file = file.with_private_key(pair().serialize_der(), hour(1)).unwrap();
        assert!(file.text().starts_with(&start));
        for saved in [file.text().into(), format!("\u{feff}{}", file.text().replace('\n', " \r\n"))]
        {
            let file = KeyFile::parse(saved.as_bytes()).unwrap();
            assert_eq!(states(&file, 0), ["signing", "published", "published"]);
            assert_eq!(states(&file, 1), ["verifying", "published", "signing"]);
            assert_eq!(states(&file, 2), ["verifying", "signing", "verifying"]);
            assert!(
                matches!(&file.entries[1].holder, Some(Holder::Elsewhere(found)) if *found == reference)
            );
            let ends = Vec::from_iter(file.entries.iter().map(|entry| file.signs_until(entry)));
            assert_eq!(ends, [Some(hour(1)), None, Some(hour(2))]);
        }
        let tied = KeyFile::parse(file.text().replace("T02", "T01").as_bytes()).unwrap();
        assert_eq!((states(&tied, 1)[2], tied.signs_until(&tied.entries[2])), ("signing", None));
        let spoilt = file.text().replace("1970-01-01T02", "soon");
        assert!(matches!(KeyFile::parse(spoilt.as_bytes()), Err(KeyError::BadHeader(_))));
    }

    #[test]
    fn a_retired_key_leaves_no_private_half_and_does_not_come_back() {
        let old = pair();
        let file =
            KeyFile::parse((old.serialize_pem() + &old.public_key_pem()).as_bytes()).unwrap();
        let file = file.with_private_key(pair().serialize_der(), hour(1)).unwrap();
        let [hidden, retired] =
            [true, false].map(|hide| file.without(&file.entries[0], hide, hour(2)).unwrap());
        assert_eq!(
            (states(&hidden, 2), states(&retired, 2)),
            (vec!["signing", "hidden"], vec!["signing"])
        );
        assert!(
            [&hidden, &retired]
                .iter()
                .all(|file| file.text().matches("BEGIN PRIVATE").count() == 1)
        );
        let joined = KeyFile::parse((old.serialize_pem() + retired.text()).as_bytes()).unwrap();
        assert_eq!(states(&joined, 2), ["signing"]);
        assert_eq!(
            (states(&retired, 0), hidden.signs_until(&hidden.entries[1])),
            (vec!["signing"], Some(hour(1)))
        );
    }
}
