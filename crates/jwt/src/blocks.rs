//! Cuts a PEM file into blocks where Go does, so that one damaged block spoils no other.

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";

pub(crate) struct Block<'a> {
    pub line: usize,
    pub last_line: usize,
    pub label: &'a str,
    /// `None` when the block is cut short or is not base64.
    pub pem: Option<pem::Pem>,
}

/// Byte order marks go wherever they stand: `cat` carries them into the middle of a bundle, and Go
/// skips the block behind one.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\u{feff}', "")
}

pub(crate) fn split(text: &str) -> Vec<Block<'_>> {
    let mut blocks: Vec<Block<'_>> = Vec::new();
    let mut open: Option<String> = None;
    for (index, line) in text.lines().map(str::trim_end).enumerate() {
        if let Some(rest) = line.strip_prefix(BEGIN) {
            blocks.push(Block {
                line: index + 1,
                last_line: index + 1,
                label: rest.trim_end_matches('-'),
                pem: None,
            });
            open = Some(String::new());
        }
        let (Some(body), Some(block)) = (&mut open, blocks.last_mut()) else { continue };
        if !line.is_empty() || body.contains(':') {
            body.extend([line, "\n"]);
        }
        if let Some(rest) = line.strip_prefix(END) {
            block.last_line = index + 1;
            let closes = rest.strip_suffix("-----") == Some(block.label);
            block.pem = closes.then(|| pem::parse(&*body).ok()).flatten();
            open = None;
        }
    }
    blocks
}

/// Why a file that should hold PEM blocks shows none.
pub(crate) fn diagnose(text: &str) -> &'static str {
    if text.trim().is_empty() {
        "it is empty"
    } else if text.contains('\0') {
        "it is binary (DER) or UTF-16, not PEM text; save it as PEM in UTF-8"
    } else if text.contains(BEGIN) {
        "its -----BEGIN line does not start a line; remove the indentation or quotes"
    } else {
        "it has no -----BEGIN line; if it is base64, decode it first"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_survives_whatever_whole_lines_surround_it() {
        let good = pem::encode(&pem::Pem::new("GOOD", [7; 100]));
        let noise =
            ["-----BEGIN X-----", "-----END X-----", "-----BEGIN ", "a: b", "", "é", "AAAA"];
        let mut rng = fastrand::Rng::with_seed(5);
        let mut lines =
            || String::from_iter((0..rng.usize(..6)).flat_map(|_| [noise[rng.usize(..7)], "\n"]));
        for _ in 0..2000 {
            let text = format!("{}{good}{}", lines(), lines());
            let blocks = split(&text);
            let found = blocks.iter().find(|block| block.label == "GOOD").unwrap();
            assert_eq!(found.pem.as_ref().unwrap().contents(), [7; 100], "{text}");
        }
    }
}
