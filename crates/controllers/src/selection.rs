//! Which controllers run: the `--controllers` list.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    DefaultAccounts,
    Tokens,
    Tracking,
    Cleaner,
    RootCa,
}

impl Controller {
    pub const ALL: [Self; 5] =
        [Self::DefaultAccounts, Self::Tokens, Self::Tracking, Self::Cleaner, Self::RootCa];

    pub fn name(self) -> &'static str {
        self.name_and_alias()[0]
    }

    fn name_and_alias(self) -> [&'static str; 2] {
        match self {
            Self::DefaultAccounts => ["serviceaccount-controller", "serviceaccount"],
            Self::Tokens => ["serviceaccount-token-controller", "serviceaccount-token"],
            Self::Tracking => ["legacy-token-tracking-controller", "legacy-token-tracking"],
            Self::Cleaner => [
                "legacy-serviceaccount-token-cleaner-controller",
                "legacy-service-account-token-cleaner",
            ],
            Self::RootCa => ["root-ca-certificate-publisher-controller", "root-ca-cert-publisher"],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection(Vec<Controller>);

impl Selection {
    pub fn has(&self, controller: Controller) -> bool {
        self.0.contains(&controller)
    }

    pub fn has_any(&self, controllers: &[Controller]) -> bool {
        controllers.iter().any(|controller| self.has(*controller))
    }

    /// Which of ours kube-controller-manager would run, given its own `--controllers`.
    pub fn of_stock(list: &str) -> Self {
        let is_ours =
            |item: &&str| *item == "*" || item.trim_start_matches('-').parse::<Self>().is_ok();
        let mut chosen = Vec::from_iter(list.split(',').filter(is_ours))
            .join(",")
            .parse()
            .unwrap_or(Self(Vec::new()));
        chosen.0.retain(|controller| *controller != Controller::Tracking);
        chosen
    }

    pub fn names(&self) -> String {
        self.0.iter().map(|controller| controller.name()).collect::<Vec<_>>().join(",")
    }
}

/// As in kube-controller-manager, the first mention of a controller decides, and one that is not
/// mentioned runs only if the list has `*`.
impl FromStr for Selection {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let items = || list.split(',').map(str::trim).filter(|item| !item.is_empty());
        let mut mentions = Vec::new();
        for item in items().filter(|item| *item != "*") {
            let name = item.strip_prefix('-').unwrap_or(item);
            let known =
                Controller::ALL.into_iter().find(|known| known.name_and_alias().contains(&name));
            let unknown =
                || format!("{name:?} is not one of {}", Self(Controller::ALL.into()).names());
            mentions.push((known.ok_or_else(unknown)?, name == item));
        }
        let by_default = items().any(|item| item == "*");
        let runs = |controller: &Controller| {
            mentions.iter().find(|(named, _)| named == controller).map_or(by_default, |(_, on)| *on)
        };
        match Vec::from_iter(Controller::ALL.into_iter().filter(runs)) {
            none if none.is_empty() => Err("it leaves no controller on; add * or a name".into()),
            chosen => Ok(Self(chosen)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Controller::*, *};

    fn chosen(list: &str) -> Result<Vec<Controller>, String> {
        list.parse().map(|Selection(chosen)| chosen)
    }

    #[test]
    fn the_first_mention_decides_and_the_star_covers_the_rest() {
        assert_eq!(chosen("*").unwrap(), Controller::ALL);
        assert_eq!(
            chosen("*,-serviceaccount-token").unwrap(),
            [DefaultAccounts, Tracking, Cleaner, RootCa]
        );
        assert_eq!(chosen("serviceaccount,-serviceaccount-controller").unwrap(), [DefaultAccounts]);
        assert_eq!(
            chosen("-serviceaccount,serviceaccount,root-ca-cert-publisher").unwrap(),
            [RootCa]
        );
    }

    #[test]
    fn the_stock_list_may_name_controllers_that_are_not_ours() {
        assert_eq!(
            Selection::of_stock("*,bootstrapsigner,-serviceaccount").0,
            [Tokens, Cleaner, RootCa]
        );
        assert_eq!(Selection::of_stock("tokencleaner").0, []);
    }

    #[test]
    fn an_unknown_name_or_an_empty_choice_is_refused() {
        assert!(chosen("*,tokencleaner").unwrap_err().contains("\"tokencleaner\" is not one of"));
        assert!(chosen("-serviceaccount").unwrap_err().contains("add *"));
    }
}
