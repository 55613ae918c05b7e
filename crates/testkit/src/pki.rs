//! Certificates and signing keys, made afresh for each run.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    SignatureAlgorithm, SigningKey as _,
};
use serde_json::Value;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its private key, as PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = parameters(&format!("test-ca-{}", fastrand::u32(..)), &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        // RSA, as kubeadm's is: the certificate's size counts in every token Secret.
        let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).expect("a key");
        Self(CertifiedIssuer::self_signed(params, key).expect("a CA"))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn key_pem(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// Good for a loopback server, and for a client whose user is `name`.
    pub fn issue(&self, name: &str) -> Identity {
        let key = KeyPair::generate().expect("a key");
        let certificate = parameters(name, &["127.0.0.1", "localhost"]).signed_by(&key, &self.0);
        Identity {
            certificate: certificate.expect("a certificate").pem(),
            key: key.serialize_pem(),
        }
    }
}

fn parameters(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
    let mut params = CertificateParams::new(hosts).expect("valid host names");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// A key that signs tokens, as PEM: PKCS#8 and SubjectPublicKeyInfo.
#[derive(Clone)]
pub struct SigningKey {
    pub private: String,
    pub public: String,
}

impl SigningKey {
    pub fn rsa() -> Self {
        Self::generate(&rcgen::PKCS_RSA_SHA256)
    }

    pub fn p256() -> Self {
        Self::generate(&rcgen::PKCS_ECDSA_P256_SHA256)
    }

    pub fn p384() -> Self {
        Self::generate(&rcgen::PKCS_ECDSA_P384_SHA384)
    }

    pub fn p521() -> Self {
        Self::generate(&rcgen::PKCS_ECDSA_P521_SHA512)
    }

    /// As PKCS#1 or SEC1. kube-apiserver reads no other form of an ECDSA private key.
    pub fn traditional(&self) -> String {
        let folder = crate::process::scratch();
        std::fs::write(folder.path().join("key"), &self.private).expect("a writable folder");
        crate::tools::stdout(std::process::Command::new("openssl").current_dir(&folder).args([
            "pkey",
            "-traditional",
            "-in",
            "key",
        ]))
    }

    /// A token, for an RSA key.
    pub fn sign(&self, header: &Value, claims: &Value) -> String {
        let message = [header, claims].map(|part| BASE64URL.encode(part.to_string())).join(".");
        let pair = KeyPair::from_pem(&self.private).expect("our own key");
        format!(
            "{message}.{}",
            BASE64URL.encode(pair.sign(message.as_bytes()).expect("a signature"))
        )
    }

    fn generate(algorithm: &'static SignatureAlgorithm) -> Self {
        let pair = KeyPair::generate_for(algorithm).expect("a key");
        Self { private: pair.serialize_pem(), public: pair.public_key_pem() }
    }
}
