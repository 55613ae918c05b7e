//! Samples, their medians, and the ratios against their targets.

use parking_lot::Mutex;

use crate::trial::Contender;

#[derive(Clone, Copy)]
pub enum Goal {
    /// More is better, by this factor if there is a target. So is 90% of the ceiling.
    Higher(Option<f64>),
    Lower(Option<f64>),
    /// Ours alone, against a limit if there is one.
    Below(Option<f64>),
}

struct Row {
    name: String,
    goal: Goal,
    /// By contender.
    samples: [Vec<f64>; 3],
}

pub struct Report {
    pub runs: usize,
    rows: Mutex<Vec<Row>>,
}

/// The rows that the chart shows, and their labels there.
const HEADLINES: [(&str, &str); 10] = [
    ("Large cluster: peak memory", "Less memory, large cluster"),
    ("Idle: resident memory", "Less memory, idle"),
    ("Large cluster: start-up CPU", "Less CPU to start, large cluster"),
    ("4,000 empty Secrets: CPU each", "Less CPU per token"),
    ("3,000 namespaces: CPU each", "Less CPU per namespace"),
    ("Large cluster: start to first new token", "Sooner to the first token"),
    ("4,000 empty Secrets: per second", "Faster on a backlog of tokens"),
    ("3,000 namespaces: per second", "Faster on a backlog of namespaces"),
    ("A new CA in 6,000 objects: per second", "Faster to a new CA"),
    ("Cleaner marks 5,000 tokens among 10,000 Pods: per second", "Faster at cleaning up"),
];

impl Report {
    pub fn new(runs: usize) -> Self {
        Self { runs, rows: Mutex::default() }
    }

    /// Each contender in turn, so that a drift in the machine's speed touches all alike.
    pub fn turns<const N: usize>(
        &self,
        contenders: [Contender; N],
    ) -> impl Iterator<Item = Contender> + use<N> {
        (0..self.runs).flat_map(move |_| contenders)
    }

    pub fn record(&self, name: &str, goal: Goal, who: Contender, value: f64) {
        eprintln!("   {who:?}: {name}: {}", figure(value));
        let mut rows = self.rows.lock();
        if rows.iter().all(|row| row.name != name) {
            rows.push(Row { name: name.into(), goal, samples: Default::default() });
        }
        rows.iter_mut()
            .filter(|row| row.name == name)
            .for_each(|row| row.samples[who as usize].push(value));
    }

    pub fn tables(&self) -> String {
        let mut compared = String::from(
            "| Measure | Stock | Ours | Ratio | By run | Target | Ceiling |\n|---|--:|--:|--:|--:|--:|--:|\n",
        );
        let mut alone = String::from("| Measure | Ours | Target |\n|---|--:|--:|\n");
        for row in self.rows.lock().iter() {
            let [stock, ours, ceiling] = row.medians().map(|median| median.map_or_default(figure));
            match row.goal {
                Goal::Below(limit) => {
                    alone += &format!(
                        "| {} | {ours} | {} |\n",
                        row.name,
                        limit.map_or_default(|limit| format!(
                            "under {limit}{}",
                            mark_unless(row.medians()[1].is_some_and(|ours| ours < limit))
                        ))
                    )
                }
                Goal::Higher(target) | Goal::Lower(target) => {
                    let ratio = row.ratio().map_or_default(|ratio| format!("{}x", figure(ratio)));
                    let is_at_ceiling =
                        matches!(row.goal, Goal::Higher(_)) && row.share_of_ceiling() >= Some(0.9);
                    let verdict = |target| {
                        format!(
                            "{target}x{}",
                            mark_unless(is_at_ceiling || row.ratio() >= Some(target))
                        )
                    };
                    let share =
                        row.share_of_ceiling().filter(|_| matches!(row.goal, Goal::Higher(_)));
                    let ceiling = share.map_or(ceiling.clone(), |share| {
                        format!("{ceiling} ({:.0}%)", share * 100.)
                    });
                    compared += &format!(
                        "| {} | {stock} | {ours} | {ratio} | {} | {} | {ceiling} |\n",
                        row.name,
                        row.spread().unwrap_or_default(),
                        target.map_or_default(verdict)
                    );
                }
            }
        }
        format!("{compared}\n{alone}")
    }

    pub fn headlines(&self) -> Vec<(&'static str, f64)> {
        let rows = self.rows.lock();
        let ratio = |name| rows.iter().find(|row| row.name.starts_with(name))?.ratio();
        HEADLINES.into_iter().filter_map(|(name, label)| Some((label, ratio(name)?))).collect()
    }
}

impl Row {
    fn medians(&self) -> [Option<f64>; 3] {
        self.samples.clone().map(|samples| (!samples.is_empty()).then(|| median(samples)))
    }

    fn ratio(&self) -> Option<f64> {
        let [stock, ours, _] = self.medians();
        Some(self.compare(stock?, ours?))
    }

    fn share_of_ceiling(&self) -> Option<f64> {
        let [_, ours, ceiling] = self.medians();
        Some(ours? / ceiling?)
    }

    /// The lowest and highest ratio of a run of ours to the stock run before it.
    fn spread(&self) -> Option<String> {
        let [stock, ours, _] = &self.samples;
        let ratios = stock.iter().zip(ours).map(|(stock, ours)| self.compare(*stock, *ours));
        let (lowest, highest) = (ratios.clone().reduce(f64::min)?, ratios.reduce(f64::max)?);
        Some(format!("{} to {}", figure(lowest), figure(highest)))
    }

    /// Above 1 when ours is better.
    fn compare(&self, stock: f64, ours: f64) -> f64 {
        if matches!(self.goal, Goal::Higher(_)) { ours / stock } else { stock / ours }
    }
}

fn mark_unless(met: bool) -> &'static str {
    if met { "" } else { ", missed" }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Three significant digits, or all that come before the point.
pub fn figure(value: f64) -> String {
    let decimals = (2. - value.abs().max(0.01).log10().floor()).max(0.) as usize;
    format!("{value:.decimals$}")
}
