//! Named checks behind `/livez` and `/readyz`, reported in the format that Kubernetes uses.

type Probe = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

#[derive(Default)]
pub struct Checks(Vec<(String, Probe)>);

impl Checks {
    pub fn add(
        &mut self,
        name: impl Into<String>,
        probe: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.0.push((name.into(), Box::new(probe)));
    }

    /// Lists every check on failure, or when the query has `verbose`. `exclude=NAME` skips one.
    pub(crate) fn report(&self, endpoint: &str, query: &str) -> Result<String, String> {
        let parameters = || query.split('&');
        let mut lines = String::from("[+]ping ok\n");
        let mut passed = true;
        for (name, probe) in &self.0 {
            let excluded =
                parameters().any(|parameter| parameter.strip_prefix("exclude=") == Some(name));
            lines += &match probe() {
                _ if excluded => format!("[+]{name} excluded: ok\n"),
                Ok(()) => format!("[+]{name} ok\n"),
                Err(why) => {
                    passed = false;
                    format!("[-]{name} failed: {why}\n")
                }
            };
        }
        match (passed, parameters().any(|parameter| parameter.starts_with("verbose"))) {
            (true, false) => Ok("ok".into()),
            (true, true) => Ok(format!("{lines}{endpoint} check passed\n")),
            (false, _) => Err(format!("{lines}{endpoint} check failed\n")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_what_is_pending_unless_it_is_excluded() {
        let mut checks = Checks::default();
        checks.add("things", || Err("not listed".into()));
        let failed = "[+]ping ok\n[-]things failed: not listed\nreadyz check failed\n";
        assert_eq!(checks.report("readyz", ""), Err(failed.into()));
        assert_eq!(checks.report("readyz", "exclude=things"), Ok("ok".into()));
        assert!(checks.report("readyz", "verbose&exclude=things").unwrap().contains("excluded"));
    }
}
