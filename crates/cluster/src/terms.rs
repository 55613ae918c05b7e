//! The labels and annotations that govern a token's life: reading them, and the edits that the
//! controllers and the commands both make.

use chrono::{DateTime, NaiveDate};
use sa_jwt::BoundClaims;
use sa_policy::{Disabler, Grant, Setting, Terms, date::DateLabel, expiry, renewal};
use sa_runtime::{Facts, Meta};

use crate::{Secret, SecretFacts, Signed, api};

pub fn read(metadata: &Meta) -> Option<Box<Terms>> {
    let annotation = |name| metadata.annotation(name);
    let noted = annotation(api::DISABLED_ANNOTATION).zip(metadata.label(api::INVALID_SINCE_LABEL));
    let is_noted = |by: &Disabler| noted.is_some_and(|(found, day)| found == note(*by, day));
    let terms = Terms {
        lifetime: Setting::read(annotation(api::LIFETIME_ANNOTATION), renewal::parse_lifetime),
        expires: Setting::read(annotation(api::EXPIRES_ANNOTATION), expiry::parse),
        was_renewed: annotation(api::RENEWED_ANNOTATION).is_some(),
        disabled_by: [Disabler::Expiry, Disabler::Retire].into_iter().find(is_noted),
    };
    (terms != Terms::default()).then(|| terms.into())
}

/// `None` unless we wrote this very token, for a Secret and an account of these names.
pub(crate) fn grant(metadata: &Meta, claims: &BoundClaims, signed: &Signed) -> Option<Grant> {
    let (key, bindings) = (metadata.key(), &claims.bindings);
    let (secret, account) = (bindings.secret.as_ref()?, &bindings.serviceaccount);
    let is_marked = match metadata.annotation(api::RENEWED_ANNOTATION) {
        Some(fingerprint) => fingerprint == api::fingerprint_text(signed.fingerprint),
        // Someone has tidied both annotations away. The token must not run out for that.
        None => is_guarded(metadata) && secret.uid == metadata.uid(),
    };
    let is_ours = is_marked
        && [&bindings.namespace, &secret.name] == [key.namespace(), key.name()]
        && account.name == metadata.annotation(api::ACCOUNT_ANNOTATION)?
        && account.uid.len() <= sa_jwt::LONGEST_NAME;
    // A tenant can make these up, so they are held to what date arithmetic can take.
    let time =
        |seconds| DateTime::from_timestamp(seconds, 0).filter(|_| (0..1 << 36).contains(&seconds));
    let (issued, expires) = (time(claims.iat?)?, time(claims.exp?)?);
    is_ours.then(|| Grant {
        account_uid: account.uid.as_str().into(),
        is_bound_here: secret.uid == metadata.uid(),
        issued,
        expires,
        jitter: u128::from_be_bytes(signed.fingerprint) as u16,
        cohort: sa_runtime::hash(&(&signed.key_id, &claims.iss, claims.audiences())),
    })
}

fn is_guarded(metadata: &Meta) -> bool {
    DateLabel::read(metadata.label(api::LAST_USED_LABEL)) == DateLabel::On(renewal::ALWAYS_IN_USE)
}

fn note(by: Disabler, day: &str) -> String {
    format!("{}/{day}", by.name())
}

impl Secret {
    pub fn disable(&mut self, by: Disabler, day: NaiveDate) {
        let day = day.to_string();
        self.metadata.set_label(api::INVALID_SINCE_LABEL, Some(&day));
        self.metadata.annotate(api::DISABLED_ANNOTATION, Some(&note(by, &day)));
    }

    pub fn enable(&mut self) {
        self.metadata.set_label(api::INVALID_SINCE_LABEL, None);
        self.metadata.annotate(api::DISABLED_ANNOTATION, None);
    }

    pub fn hold_renewed(&mut self, token: &str) {
        let fingerprint = api::fingerprint_text(sa_jwt::fingerprint(token.as_bytes()));
        self.set("token", token);
        self.metadata.annotate(api::RENEWED_ANNOTATION, Some(&fingerprint));
        self.metadata.annotate(api::REISSUE_ANNOTATION, None);
        self.metadata.set_label(api::LAST_USED_LABEL, Some(&renewal::ALWAYS_IN_USE.to_string()));
    }

    /// Undoes `hold_renewed`. A token of ours is cleared, which has any token controller fill it.
    pub fn release(&mut self, today: NaiveDate) {
        let fingerprint = api::fingerprint_text(sa_jwt::fingerprint(self.value("token")));
        if self.metadata.annotation(api::RENEWED_ANNOTATION) == Some(&fingerprint)
            || SecretFacts::of(self).secret.grant().is_some()
        {
            self.set("token", "");
        }
        self.metadata.annotate(api::RENEWED_ANNOTATION, None);
        if is_guarded(&self.metadata) {
            self.metadata.set_label(api::LAST_USED_LABEL, Some(&today.to_string()));
        }
    }
}
