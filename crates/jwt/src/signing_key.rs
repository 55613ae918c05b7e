//! A private key, chosen from its file as kube-controller-manager chooses it.

use std::fmt;

use aws_lc_rs::{
    encoding::AsDer,
    error::KeyRejected,
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, KeyPair, RsaKeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL};

use crate::{PublicKey, blocks};

static CURVES: [&EcdsaSigningAlgorithm; 3] = [
    &signature::ECDSA_P256_SHA256_FIXED_SIGNING,
    &signature::ECDSA_P384_SHA384_FIXED_SIGNING,
    &signature::ECDSA_P521_SHA512_FIXED_SIGNING,
];

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum KeyError {
    #[error("it holds no private key: {0}")]
    NoKey(&'static str),
    #[error(
        "the key at line {0} is of an unsupported kind or size; use RSA of 2048 to 8192 bits, or \
         ECDSA on P-256, P-384 or P-521"
    )]
    Unsupported(usize),
    #[error("the key at line {0} is encrypted; decrypt it with `openssl pkey`")]
    Encrypted(usize),
    #[error("the key at line {0} is damaged, cut short or under the wrong label; restore it")]
    Damaged(usize),
    #[error(
        "the key at line {0} has a header that cannot be read; correct it, or restore the file"
    )]
    BadHeader(usize),
    #[error("it holds no key or certificate: {0}")]
    NoPublicKey(&'static str),
    #[error("the cryptographic library could not use the key")]
    Unusable,
}

enum Pair {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair),
}

pub struct SigningKey {
    pair: Pair,
    public: PublicKey,
}

impl SigningKey {
    /// Takes the first block that is a private key. Later ones are ignored: k3s rotates keys by
    /// putting the new one first.
    pub fn parse(bytes: &[u8]) -> Result<Self, KeyError> {
        let text = blocks::text(bytes);
        let blocks = blocks::split(&text);
        let mut skipped = None;
        for block in blocks.iter().filter(|block| block.label.ends_with("PRIVATE KEY")) {
            match Self::read(block) {
                Ok(key) => return Ok(key),
                // Kubernetes would have chosen this key, so a later one is not the one meant.
                Err(error @ KeyError::Unsupported(_)) => return Err(error),
                Err(error) => skipped = skipped.or(Some(error)),
            }
        }
        Err(skipped.unwrap_or(KeyError::NoKey(if blocks.is_empty() {
            blocks::diagnose(&text)
        } else {
            "it has only public keys or certificates; give the private half (sa.key, not sa.pub)"
        })))
    }

    /// A new RSA-2048 key, as PKCS#8. Some clouds' verifiers take no other kind.
    pub fn generate() -> Result<Vec<u8>, KeyError> {
        let der =
            RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).and_then(|pair| pair.as_der());
        der.map(|der| der.as_ref().into()).map_err(|_| KeyError::Unusable)
    }

    pub(crate) fn read(block: &blocks::Block<'_>) -> Result<Self, KeyError> {
        let pair = Pair::read(block)?;
        let public_key = match &pair {
            Pair::Rsa(pair) => pair.public_key().as_der(),
            Pair::Ecdsa(pair) => pair.public_key().as_der(),
        };
        let public = public_key.ok().and_then(|der| PublicKey::from_der(der.as_ref()));
        Ok(Self { pair, public: public.ok_or(KeyError::Unusable)? })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub fn id(&self) -> &str {
        self.public.id()
    }

    pub fn algorithm(&self) -> &'static str {
        self.public.algorithm()
    }

    /// Whether a signature takes milliseconds, not a fraction of one.
    pub fn is_slow(&self) -> bool {
        matches!(&self.pair, Pair::Rsa(pair) if pair.public_modulus_len() > 256)
    }

    /// The signature segment for a JWS's first two segments.
    pub fn sign(&self, header: &str, payload: &str) -> Result<String, KeyError> {
        let (random, message) = (SystemRandom::new(), [header, payload].join("."));
        let signature = match &self.pair {
            Pair::Rsa(pair) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(&signature::RSA_PKCS1_SHA256, &random, message.as_bytes(), &mut signature)
                    .map(|()| BASE64URL.encode(signature))
            }
            Pair::Ecdsa(pair) => {
                pair.sign(&random, message.as_bytes()).map(|signature| BASE64URL.encode(signature))
            }
        };
        signature.map_err(|_| KeyError::Unusable)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey({} {})", self.algorithm(), self.id())
    }
}

impl Pair {
    fn read(block: &blocks::Block<'_>) -> Result<Self, KeyError> {
        let pem = block.pem.as_ref().ok_or(KeyError::Damaged(block.line))?;
        if block.label == "ENCRYPTED PRIVATE KEY" || pem.headers().get("DEK-Info").is_some() {
            return Err(KeyError::Encrypted(block.line));
        }
        let der = pem.contents();
        let on_each_curve = |read: fn(
            &'static EcdsaSigningAlgorithm,
            &[u8],
        ) -> Result<EcdsaKeyPair, KeyRejected>| {
            CURVES.iter().map(move |curve| read(curve, der).map(Self::Ecdsa))
        };
        let as_pkcs8 = || {
            on_each_curve(EcdsaKeyPair::from_pkcs8)
                .chain([RsaKeyPair::from_pkcs8(der).map(Self::Rsa)])
        };
        let attempts: Vec<_> = match block.label {
            "PRIVATE KEY" => as_pkcs8().collect(),
            "RSA PRIVATE KEY" => vec![RsaKeyPair::from_der(der).map(Self::Rsa)],
            // The library's SEC1 reader takes PKCS#8 too, where Kubernetes goes by the label.
            "EC PRIVATE KEY" if as_pkcs8().all(|attempt| attempt.is_err()) => {
                on_each_curve(EcdsaKeyPair::from_private_key_der).collect()
            }
            _ => Vec::new(),
        };
        let mut error = KeyError::Damaged(block.line);
        for attempt in attempts {
            match attempt.map_err(|rejected| rejected.description_()) {
                Ok(pair) => return Ok(pair),
                Err("WrongAlgorithm" | "TooSmall" | "TooLarge") => {
                    error = KeyError::Unsupported(block.line);
                }
                Err(_) => {}
            }
        }
        Err(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate(algorithm: &'static rcgen::SignatureAlgorithm) -> String {
        rcgen::KeyPair::generate_for(algorithm).unwrap().serialize_pem()
    }

    fn id(text: &str) -> Result<String, KeyError> {
        SigningKey::parse(text.as_bytes()).map(|key| key.id().into())
    }

    #[test]
    fn the_first_key_that_parses_wins() {
        let [first, second] = [(); 2].map(|()| generate(&rcgen::PKCS_ECDSA_P256_SHA256));
        assert_eq!(id(&format!("{first}{second}")), id(&first));
        assert_eq!(id(&format!("{}\n{second}", &first[..90])), id(&second));
        for label in ["RSA PRIVATE KEY", "EC PRIVATE KEY"] {
            let mislabelled = first.replace("PRIVATE KEY", label);
            assert_eq!(id(&format!("{mislabelled}{second}")), id(&second));
            assert_eq!(id(&mislabelled), Err(KeyError::Damaged(1)));
        }
    }

    #[test]
    fn an_unsupported_first_key_is_not_passed_over() {
        let text = generate(&rcgen::PKCS_ED25519) + &generate(&rcgen::PKCS_ECDSA_P256_SHA256);
        assert_eq!(id(&text), Err(KeyError::Unsupported(1)));
    }

    #[test]
    fn editors_do_not_change_the_key() {
        let key = generate(&rcgen::PKCS_ECDSA_P384_SHA384);
        assert_eq!(id(&key).unwrap().len(), 43);
        for saved in [
            format!("\u{feff}{key}"),
            key.replace('\n', "\r\n"),
            key.replace('\n', " \n"),
            key.replace('\n', "\n\n"),
            format!("Bag Attributes\n  friendlyName: sa\n{}", key.trim_end()),
        ] {
            assert_eq!(id(&saved), id(&key));
        }
    }

    #[test]
    fn a_key_cut_short_anywhere_is_refused() {
        let key = generate(&rcgen::PKCS_ECDSA_P256_SHA256);
        for cut in 0..key.trim_end().len() {
            assert!(id(&key[..cut]).is_err(), "{cut}");
        }
    }
}
