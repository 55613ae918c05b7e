//! How long a Secret's owner wants its token to live, and what the API server granted.

use chrono::TimeDelta;

use crate::{Time, TokenSecret, Uid};

/// The annotations of ours that govern a token's life.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms {
    pub lifetime: Setting<TimeDelta>,
    pub expires: Setting<Time>,
    /// The note that the renewal controller leaves is there, whether or not its token still is.
    pub was_renewed: bool,
    /// Who set the `invalid-since` label that it has now, if we did.
    pub disabled_by: Option<Disabler>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Setting<T> {
    #[default]
    Absent,
    Unusable,
    Is(T),
}

impl<T> Setting<T> {
    pub fn read(text: Option<&str>, parse: fn(&str) -> Result<T, String>) -> Self {
        text.map_or(Self::Absent, |text| parse(text.trim()).map_or(Self::Unusable, Self::Is))
    }

    pub fn value(self) -> Option<T> {
        if let Self::Is(value) = self { Some(value) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disabler {
    /// The date in its `expires` annotation.
    Expiry,
    /// A person, with `retire`.
    Retire,
}

impl Disabler {
    pub fn name(self) -> &'static str {
        if self == Self::Expiry { "expiry" } else { "retire" }
    }
}

/// A short-lived token that the renewal controller wrote for a Secret and an account of these names.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub account_uid: Uid,
    /// False after a restore, which gives the Secret another UID.
    pub is_bound_here: bool,
    pub issued: Time,
    pub expires: Time,
    /// Some bits of the token's hash, which spread the renewals.
    pub jitter: u16,
    /// Stands for its key, issuer and audiences. The API server drops trust in all of a cohort at once.
    pub cohort: u64,
}

impl Grant {
    pub fn life(&self) -> TimeDelta {
        self.expires - self.issued
    }
}

/// How a token comes to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lifespan {
    Permanent,
    Expiring,
    Renewing,
    Disabled,
}

impl Lifespan {
    pub const ALL: [Self; 4] = [Self::Permanent, Self::Expiring, Self::Renewing, Self::Disabled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Permanent => "permanent",
            Self::Expiring => "expiring",
            Self::Renewing => "renewing",
            Self::Disabled => "disabled",
        }
    }
}

impl TokenSecret {
    pub fn terms(&self) -> Terms {
        self.terms.as_deref().copied().unwrap_or_default()
    }

    /// Whether it asks for short-lived tokens, even in a way that cannot be read.
    pub fn renews(&self) -> bool {
        self.terms().lifetime != Setting::Absent
    }

    /// Whether only a renewal may replace its token. A lifetime that cannot be read converts nothing,
    /// so a permanent token is then repaired like any other.
    pub fn is_left_to_renewal(&self) -> bool {
        self.renews() && !(self.terms().lifetime == Setting::Unusable && self.issued_to().is_some())
    }

    /// What it holds counts, not what it asks for. `None` if it holds no token that we know.
    pub fn lifespan(&self) -> Option<Lifespan> {
        use crate::Token::{Foreign, Own, Renewed};
        match (&self.token, self.terms().expires) {
            (Own { .. } | Renewed(_), _) if self.is_invalidated() => Some(Lifespan::Disabled),
            (Renewed(_), _) => Some(Lifespan::Renewing),
            (Own { .. }, Setting::Is(_)) => Some(Lifespan::Expiring),
            (Own { .. } | Foreign(_), _) => Some(Lifespan::Permanent),
            _ => None,
        }
    }

    /// When the token that it holds now stops working.
    pub fn expires_at(&self) -> Option<Time> {
        match &self.token {
            crate::Token::Renewed(grant) => Some(grant.expires),
            crate::Token::Foreign(_) => None,
            _ => self.terms().expires.value(),
        }
    }
}
