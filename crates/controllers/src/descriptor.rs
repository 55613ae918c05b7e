//! What a controller declares of itself, and the `--controllers` list that chooses among them.

use std::{fmt, str::FromStr};

use crate::{ALL, Rule, Setup};

pub struct Descriptor {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// Whether `*` covers it.
    pub on_by_default: bool,
    /// Whether kube-controller-manager has it, so that a cut-over must switch it off there.
    pub upstream: bool,
    pub(crate) permissions: &'static [Rule],
    /// Subscribes to the caches that it needs, and adds its workers.
    pub(crate) start: fn(&mut Setup),
}

#[derive(Clone)]
pub struct Selection(pub Vec<&'static Descriptor>);

impl Descriptor {
    fn is_called(&self, name: &str) -> bool {
        self.name == name || self.aliases.contains(&name)
    }

    /// As in kube-controller-manager, the first mention of a controller in the list decides, and one
    /// that is not mentioned runs only if the list has `*`.
    pub fn is_chosen_by(&self, list: &str) -> bool {
        match items(list).find(|item| self.is_called(item.strip_prefix('-').unwrap_or(item))) {
            Some(mention) => !mention.starts_with('-'),
            None => self.on_by_default && items(list).any(|item| item == "*"),
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Selection {
    pub fn matching(wanted: impl Fn(&Descriptor) -> bool) -> Self {
        Self(ALL.iter().copied().filter(|controller| wanted(controller)).collect())
    }

    pub fn has(&self, controller: &Descriptor) -> bool {
        self.0.iter().any(|chosen| chosen.name == controller.name)
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut names = items(list).map(|item| item.strip_prefix('-').unwrap_or(item));
        if let Some(name) =
            names.find(|name| *name != "*" && !ALL.iter().any(|it| it.is_called(name)))
        {
            return Err(format!(
                "{name:?} is not one of {}; kube-controller-manager goes on running its other \
                 controllers, so leave those out",
                Self(ALL.into())
            ));
        }
        Some(Self::matching(|controller| controller.is_chosen_by(list)))
            .filter(|chosen| !chosen.0.is_empty())
            .ok_or("it leaves no controller on; add * or a name".into())
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|controller| controller.name)).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ROOT_CA, TOKENS};

    fn chosen(list: &str) -> Result<String, String> {
        list.parse().map(|chosen: Selection| chosen.to_string())
    }

    #[test]
    fn the_first_mention_decides_and_the_star_covers_the_rest() {
        assert_eq!(chosen("*"), Ok(Selection(ALL.into()).to_string()));
        assert_eq!(
            chosen("*,-serviceaccount-token"),
            Ok(Selection::matching(|it| it.name != TOKENS.name).to_string())
        );
        assert_eq!(
            chosen("serviceaccount,-serviceaccount-controller").unwrap(),
            "serviceaccount-controller"
        );
        assert_eq!(
            chosen("-serviceaccount,serviceaccount,root-ca-cert-publisher").unwrap(),
            ROOT_CA.name
        );
        assert!(TOKENS.is_chosen_by("*,bootstrapsigner") && !TOKENS.is_chosen_by("tokencleaner"));
    }

    #[test]
    fn an_unknown_name_or_an_empty_choice_is_refused() {
        assert!(chosen("*,tokencleaner").unwrap_err().contains("\"tokencleaner\" is not one of"));
        assert!(chosen("-serviceaccount").unwrap_err().contains("add *"));
    }
}
