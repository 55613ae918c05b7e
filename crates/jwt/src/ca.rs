//! The CA bundle that is published to every namespace and token Secret.

use aws_lc_rs::digest;
use x509_cert::{
    certificate::{CertificateInner, Raw},
    der::Decode,
};

use crate::blocks;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum CaError {
    #[error(
        "it holds a private key, which would be published in every namespace; give a file with \
         certificates only"
    )]
    PrivateKey,
    #[error("it holds no certificate: {0}")]
    NoCertificate(&'static str),
    #[error("the block at line {0} is damaged or cut short; restore or remove it")]
    Damaged(usize),
    #[error("it is not UTF-8 text, which a ConfigMap requires; save it as UTF-8")]
    NotUtf8,
}

#[derive(Debug, PartialEq, Eq)]
pub struct CaBundle {
    text: String,
    digest: [u8; 12],
}

impl CaBundle {
    /// Keeps the file as it stands, comments included, apart from byte order marks.
    pub fn parse(bytes: &[u8]) -> Result<Self, CaError> {
        let text = blocks::text(bytes);
        // Indented, commented out or cut short, it would be published all the same.
        if text.contains("PRIVATE KEY--") || text.contains("PRIVATE KEY BLOCK--") {
            return Err(CaError::PrivateKey);
        }
        let blocks = blocks::split(&text);
        if blocks.is_empty() {
            return Err(CaError::NoCertificate(blocks::diagnose(&text)));
        }
        let mut certificates = 0;
        for block in blocks {
            let pem = block.pem.ok_or(CaError::Damaged(block.line))?;
            if block.label == "CERTIFICATE" && pem.headers().iter().next().is_none() {
                CertificateInner::<Raw>::from_der(pem.contents())
                    .map_err(|_| CaError::Damaged(block.line))?;
                certificates += 1;
            }
        }
        if certificates == 0 {
            return Err(CaError::NoCertificate("none of its blocks is a CERTIFICATE"));
        }
        str::from_utf8(bytes).map_err(|_| CaError::NotUtf8)?;
        Ok(Self { digest: digest(text.as_bytes()), text })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each certificate, as DER.
    pub fn certificates(&self) -> Vec<Vec<u8>> {
        let blocks =
            blocks::split(&self.text).into_iter().filter(|block| block.label == "CERTIFICATE");
        blocks.filter_map(|block| block.pem).map(pem::Pem::into_contents).collect()
    }

    pub fn digest(&self) -> [u8; 12] {
        self.digest
    }
}

/// Equal for bundles that differ only in white space and line ends, as long as each `-----` marker
/// still has its line to itself: without that a bundle does not parse, and needs repair.
pub fn digest(bundle: &[u8]) -> [u8; 12] {
    let mut canonical = Vec::with_capacity(bundle.len());
    for line in bundle.split(|byte| *byte == b'\n') {
        if line.starts_with(b"-----") {
            canonical.push(b'\n');
            canonical.extend(line.trim_ascii_end());
            canonical.push(b'\n');
        } else {
            line.split(u8::is_ascii_whitespace).for_each(|word| canonical.extend(word));
        }
    }
    let hash = digest::digest(&digest::SHA256, &canonical);
    std::array::from_fn(|at| hash.as_ref()[at])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate_and_key() -> (String, String) {
        let made = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    }

    fn parse(text: &str) -> Result<CaBundle, CaError> {
        CaBundle::parse(text.as_bytes())
    }

    #[test]
    fn the_text_is_kept_apart_from_byte_order_marks() {
        let (certificate, _) = certificate_and_key();
        let text = format!("# cluster CA\r\n{}", certificate.replace('\n', "\r\n"));
        assert_eq!(parse(&text).unwrap().text(), text);
        let joined = parse(&format!("\u{feff}{certificate}\u{feff}{certificate}")).unwrap();
        assert_eq!(joined.text(), certificate.repeat(2));
    }

    #[test]
    fn a_private_key_is_refused_in_any_position() {
        let (certificate, key) = certificate_and_key();
        for key in [key.clone(), key.replace("-----BEGIN", "# -----BEGIN"), key[..60].to_owned()] {
            assert_eq!(parse(&format!("{certificate}{key}")), Err(CaError::PrivateKey));
        }
    }

    #[test]
    fn a_bundle_cut_short_inside_a_block_is_refused() {
        let (certificate, _) = certificate_and_key();
        for cut in "-----BEGIN C".len()..certificate.trim_end().len() {
            assert!(parse(&certificate[..cut]).is_err());
            assert!(parse(&format!("{certificate}{}", &certificate[..cut])).is_err(), "{cut}");
        }
    }

    #[test]
    fn certificates_joined_without_a_line_break_are_refused() {
        let (certificate, _) = certificate_and_key();
        assert_eq!(parse(&certificate.trim_end().repeat(2)), Err(CaError::Damaged(1)));
    }

    #[test]
    fn white_space_counts_only_where_it_breaks_the_bundle() {
        let (certificate, _) = certificate_and_key();
        let same = |other: &str| digest(other.as_bytes()) == digest(certificate.as_bytes());
        assert!(same(certificate.trim_end()));
        assert!(same(&certificate.replace('\n', " \r\n")));
        assert!(same(&format!("\n{certificate}\n\n")));
        assert!(!same(&certificate.replace('\n', " ")));
        assert!(!same(&certificate_and_key().0));
    }
}
