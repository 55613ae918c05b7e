//! The tokens that the published keys do not settle, held until the API server has been asked.

use std::collections::HashMap;

use sa_policy::{Token, health::Signature};
use sa_runtime::{Error, Key, for_each};

use super::{Scanner, TokenSecret, Topic};
use sa_cluster::{Secret, Signed, Verifier, verifier};

#[derive(Default)]
pub(super) struct Signatures {
    legacy: Vec<(Signed, String)>,
    others: Vec<(Key, String)>,
    /// One renewed token of each cohort. No key says whether the server still knows its issuer.
    samples: HashMap<u64, String>,
}

impl Signatures {
    pub fn keep_if_in_doubt(&mut self, secret: &TokenSecret, stored: &Secret, verifier: &Verifier) {
        if let Some(grant) = secret.facts.secret.grant() {
            self.samples.entry(grant.cohort).or_insert_with(|| stored.token());
        }
        match &secret.facts.signed {
            Some(_) if secret.facts.secret.token == Token::OtherKind => {
                self.others.push((secret.key.clone(), stored.token()))
            }
            Some(signed)
                if secret.facts.is_verifiable()
                    && verifier.signature(signed) == Signature::Unknown =>
            {
                self.legacy.push((signed.clone(), stored.token()));
            }
            _ => {}
        }
    }

    /// An untrusted key takes one question. Under a hidden one, each signature takes its own.
    pub async fn settle(self, scan: &mut Scanner<'_>) -> Result<(), Error> {
        let Scanner { client, verifier, progress, reviewed, disowned_cohorts, gaps, .. } = scan;
        let in_doubt = |signed: &Signed| {
            matches!(verifier.signature(signed), Signature::Unknown | Signature::KeyTrusted)
        };
        let mut asked = 0;
        let ask = async |(signed, token): &'_ (Signed, String)| {
            if in_doubt(signed)
                && !verifier.has_answer(signed)
                && verifier.refusal_pause().is_none()
            {
                verifier.ask(client, token, signed).await
            } else {
                Ok(())
            }
        };
        let count = |()| {
            asked += 1;
            progress("signatures", asked, Some(self.legacy.len()));
        };
        for_each(&self.legacy, |entry| ask(entry), count).await?;

        // Only legacy tokens are stamped, so any other can simply be tried.
        let client = *client;
        let review = |(key, token): (Key, String)| async move {
            Ok((key, verifier::review(client, &token, &[]).await?))
        };
        let wanted = self.others.len();
        let keep = |(key, review): (_, Option<_>)| reviewed.extend(review.map(|it| (key, it)));
        for_each(self.others, review, keep).await?;

        let probe = |(cohort, token): (u64, String)| async move {
            let answer = verifier::probe(client, &token).await?;
            Ok((answer == Some(Signature::IssuerUnknown)).then_some(cohort))
        };
        for_each(self.samples, probe, |cohort| disowned_cohorts.extend(cohort)).await?;

        let unsettled = self.legacy.iter().filter(|(signed, _)| in_doubt(signed)).count() + wanted
            - reviewed.len();
        if unsettled > 0 {
            let cause = if verifier.keys_refused() {
                "that takes permission to get /openid/v1/jwks or to create tokenreviews, which \
                 deploy/auditor.yaml grants; or give `audit` the keys with --jwks"
            } else {
                "no published key covers them, and a TokenReview gave no answer; that takes \
                 permission to create tokenreviews, which deploy/auditor.yaml grants"
            };
            gaps.0.insert(
                Topic::Signatures,
                format!("cannot tell whether {unsettled} signatures are valid: {cause}"),
            );
        }
        Ok(())
    }
}
