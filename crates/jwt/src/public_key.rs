//! A key that verifies tokens.

use arcstr::ArcStr;
use aws_lc_rs::{
    digest,
    encoding::AsDer,
    signature::{self, ParsedPublicKey, RsaPublicKeyComponents, VerificationAlgorithm},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL};
use x509_cert::{
    certificate::{CertificateInner, Raw},
    der::{Decode, Encode},
};

use crate::{Jws, KeyError, KeyFile, blocks};

/// One pointer, since the cache keeps it for each token.
pub type KeyId = ArcStr;

static ALGORITHMS: [(&str, &dyn VerificationAlgorithm); 4] = [
    ("ES256", &signature::ECDSA_P256_SHA256_FIXED),
    ("ES384", &signature::ECDSA_P384_SHA384_FIXED),
    ("ES512", &signature::ECDSA_P521_SHA512_FIXED),
    // Old clusters have tokens under RSA-1024 keys, which may verify though they may not sign.
    ("RS256", &signature::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY),
];

#[derive(Clone, Debug)]
pub struct PublicKey {
    id: KeyId,
    algorithm: &'static str,
    parsed: ParsedPublicKey,
    der: Vec<u8>,
}

impl PublicKey {
    /// Reads a SubjectPublicKeyInfo, a PKCS#1 key or an uncompressed point.
    pub fn from_der(bytes: &[u8]) -> Option<Self> {
        let (algorithm, parsed) = ALGORITHMS.iter().find_map(|(name, algorithm)| {
            Some((*name, ParsedPublicKey::new(*algorithm, bytes).ok()?))
        })?;
        let der = parsed.as_der().ok()?.as_ref().to_vec();
        Some(Self {
            id: BASE64URL.encode(digest::digest(&digest::SHA256, &der)).into(),
            algorithm,
            parsed,
            der,
        })
    }

    pub fn from_rsa(modulus: &[u8], exponent: &[u8]) -> Option<Self> {
        let [n, e] = [modulus, exponent]
            .map(|number| &number[number.iter().take_while(|byte| **byte == 0).count()..]);
        Self::from_der(RsaPublicKeyComponents { n, e }.as_der().ok()?.as_ref())
    }

    /// Every key in a PEM file: private keys, public keys and certificates.
    pub fn parse_all(bytes: &[u8]) -> Result<Vec<Self>, KeyError> {
        let keys =
            Vec::from_iter(KeyFile::parse(bytes)?.entries.into_iter().map(|entry| entry.public));
        if keys.is_empty() {
            Err(KeyError::NoPublicKey(blocks::diagnose(&blocks::text(bytes))))
        } else {
            Ok(keys)
        }
    }

    pub(crate) fn from_certificate(der: &[u8]) -> Option<Self> {
        let certificate = CertificateInner::<Raw>::from_der(der).ok()?;
        Self::from_der(&certificate.tbs_certificate().subject_public_key_info().to_der().ok()?)
    }

    /// An external signer may name its keys as it likes.
    pub fn with_id(self, id: &str) -> Self {
        Self { id: id.into(), ..self }
    }

    /// The `kid`. Kubernetes makes it from a hash of the public key, so it is no secret.
    pub fn id(&self) -> &KeyId {
        &self.id
    }

    pub fn algorithm(&self) -> &'static str {
        self.algorithm
    }

    /// The SubjectPublicKeyInfo.
    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub fn pem(&self) -> String {
        pem::encode(&pem::Pem::new("PUBLIC KEY", self.der())).replace('\r', "")
    }

    pub fn verifies(&self, token: &Jws<'_>) -> bool {
        token.algorithm() == self.algorithm
            && self.verifies_bytes(token.message.as_bytes(), &token.signature)
    }

    pub fn verifies_bytes(&self, message: &[u8], signature: &[u8]) -> bool {
        self.parsed.verify_sig(message, signature).is_ok()
    }

    /// The hash of a message that this key's algorithm signs.
    pub fn digest(&self, message: &[u8]) -> Vec<u8> {
        let hash = match self.algorithm {
            "ES384" => &digest::SHA384,
            "ES512" => &digest::SHA512,
            _ => &digest::SHA256,
        };
        digest::digest(hash, message).as_ref().into()
    }

    /// False for RSA of under 2048 bits, whose encoding is shorter.
    pub fn is_strong(&self) -> bool {
        self.algorithm != "RS256" || self.der.len() >= 292
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SigningKey;

    #[test]
    fn a_key_has_one_id_in_every_form_and_verifies_only_its_own_tokens() {
        let algorithms = [
            (&rcgen::PKCS_RSA_SHA256, "RS256"),
            (&rcgen::PKCS_ECDSA_P256_SHA256, "ES256"),
            (&rcgen::PKCS_ECDSA_P384_SHA384, "ES384"),
            (&rcgen::PKCS_ECDSA_P521_SHA512, "ES512"),
        ];
        for (algorithm, name) in algorithms {
            let pair = rcgen::KeyPair::generate_for(algorithm).unwrap();
            let certificate = rcgen::CertificateParams::default().self_signed(&pair).unwrap();
            let file = [pair.serialize_pem(), pair.public_key_pem(), certificate.pem()].concat();
            let (signing, keys) = (
                SigningKey::parse(file.as_bytes()).unwrap(),
                PublicKey::parse_all(file.as_bytes()).unwrap(),
            );
            assert_eq!(
                Vec::from_iter(keys.iter().map(|key| (&**key.id(), key.algorithm()))),
                [(signing.id(), name); 3]
            );

            let token = signing.issue("e30").unwrap();
            assert!(keys[1].verifies(&Jws::parse(token.expose()).unwrap()));
            assert!(
                !keys[1].verifies(&Jws::parse(&token.expose().replace(".e30.", ".eyB9.")).unwrap())
            );
            assert!(PublicKey::parse_all(&file.as_bytes()[..file.len() - 40]).is_err());
        }
    }
}
