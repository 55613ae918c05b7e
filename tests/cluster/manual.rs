//! The manual's own commands and files.

use sa_testkit::tools;

/// The first fenced block of a page in `docs/` that contains `text`.
#[track_caller]
pub fn block(page: &str, text: &str) -> String {
    let page = std::fs::read_to_string(tools::repository().join("docs").join(page)).unwrap();
    let found = page.split("```").skip(1).step_by(2).find(|block| block.contains(text));
    let (_language, body) = found.expect(text).split_once('\n').unwrap();
    let margin = body.len() - body.trim_start().len();
    let lines = body.lines().map(|line| format!("{}\n", line.get(margin..).unwrap_or_default()));
    lines.collect::<String>().replace("REGISTRY", "images.test")
}

/// The part of kubeadm's ClusterConfiguration that switches the stock controllers off.
pub fn stock_off() -> String {
    block("install.md", "controllerManager:")
}
