//! What every namespace is given: a `default` account and the root CA.

use crate::{CaDigest, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub active: bool,
}

/// A `kube-root-ca.crt` ConfigMap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishedCa {
    pub ca: Option<CaDigest>,
    pub has_other_keys: bool,
    pub described: bool,
    pub immutable: bool,
}

impl PublishedCa {
    pub fn holds_only(&self, ca: CaDigest) -> bool {
        self.ca == Some(ca) && !self.has_other_keys
    }

    pub fn is_complete(&self, ca: CaDigest) -> bool {
        self.holds_only(ca) && self.described
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publication {
    Leave,
    Create,
    Repair,
    Refuse(Reason),
}

/// An existing account is never changed, even a terminating one.
pub fn needs_default_account(namespace: Option<Namespace>, has_default: bool) -> bool {
    is_active(namespace) && !has_default
}

pub fn decide_root_ca(
    namespace: Option<Namespace>,
    published: Option<PublishedCa>,
    ca: CaDigest,
) -> Publication {
    match published {
        None if is_active(namespace) => Publication::Create,
        None => Publication::Leave,
        // What a namespace removed by force leaves behind can no longer be written.
        Some(_) if namespace.is_none() => Publication::Leave,
        Some(published) if published.is_complete(ca) => Publication::Leave,
        // Immutability covers the data, so a missing description can still be added.
        Some(published) if published.immutable && !published.holds_only(ca) => {
            Publication::Refuse(Reason::Immutable)
        }
        Some(_) => Publication::Repair,
    }
}

fn is_active(namespace: Option<Namespace>) -> bool {
    namespace.is_some_and(|namespace| namespace.active)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CA: CaDigest = CaDigest([1; 12]);
    const ACTIVE: Option<Namespace> = Some(Namespace { active: true });
    const TERMINATING: Option<Namespace> = Some(Namespace { active: false });
    const RIGHT: PublishedCa =
        PublishedCa { ca: Some(CA), has_other_keys: false, described: true, immutable: false };

    #[test]
    fn only_an_active_namespace_is_given_anything() {
        assert!(needs_default_account(ACTIVE, false));
        assert!(!needs_default_account(ACTIVE, true));
        assert_eq!(decide_root_ca(ACTIVE, None, CA), Publication::Create);
        for namespace in [TERMINATING, None] {
            assert!(!needs_default_account(namespace, false));
            assert_eq!(decide_root_ca(namespace, None, CA), Publication::Leave);
        }
    }

    #[test]
    fn wrong_data_is_repaired_unless_it_is_immutable() {
        assert_eq!(decide_root_ca(ACTIVE, Some(RIGHT), CA), Publication::Leave);
        for wrong in [
            PublishedCa { ca: None, ..RIGHT },
            PublishedCa { ca: Some(CaDigest([2; 12])), ..RIGHT },
            PublishedCa { has_other_keys: true, ..RIGHT },
        ] {
            assert_eq!(decide_root_ca(ACTIVE, Some(wrong), CA), Publication::Repair);
            let frozen = Some(PublishedCa { immutable: true, ..wrong });
            assert_eq!(decide_root_ca(ACTIVE, frozen, CA), Publication::Refuse(Reason::Immutable));
        }
    }

    #[test]
    fn an_immutable_copy_still_gains_its_description() {
        let bare = PublishedCa { described: false, immutable: true, ..RIGHT };
        assert_eq!(decide_root_ca(ACTIVE, Some(bare), CA), Publication::Repair);
    }
}
