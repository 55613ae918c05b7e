//! Running a command of the product to its end.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use super::*;

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// No command may show a credential, whatever else it does.
pub fn run(command: &mut Command, input: &str) -> Run {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // It may exit without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    [&stdout, &stderr].into_iter().for_each(|text| assert_no_credential(text));
    Run { code: output.status.code().unwrap(), stdout, stderr }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// The item of `audit -o json` for one Secret.
    #[track_caller]
    pub fn item(&self, secret: &str) -> Value {
        items(&self.json()["items"])
            .iter()
            .find(|item| item["name"] == secret)
            .unwrap_or_else(|| panic!("{secret}: {self:?}"))
            .clone()
    }
}
