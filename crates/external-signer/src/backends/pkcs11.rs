//! A key in a PKCS#11 token, named by an RFC 7512 URI.
//!
//! A module's calls block, so each runs on a thread with a session of its own. One that hangs keeps
//! its thread, and there are only so many.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
    mechanism::Mechanism,
    object::{Attribute, AttributeType, ObjectClass, ObjectHandle},
    session::{Session, UserType},
    slot::Slot,
    types::AuthPin,
};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, RwLock};
use sa_jwt::{PublicKey, key_file::Reference};
use tokio::sync::Semaphore;

use super::{Attributes, Backend, read_secret};

const ATTRIBUTES: [&str; 10] = [
    "token",
    "serial",
    "manufacturer",
    "model",
    "slot-id",
    "object",
    "id",
    "type",
    "module-path",
    "pin-source",
];
const CALLS_AT_ONCE: usize = 8;
/// What precedes a SHA-256 hash in an RSA signature. Every token can sign those bytes, and not every one can hash.
const DIGEST_INFO: &[u8] =
    b"\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20";

/// A process can initialize a module only once, however many keys it holds.
static MODULES: Mutex<BTreeMap<Box<Path>, Arc<Module>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Module {
    /// Calls share it, and a restart of the module has it alone.
    context: RwLock<Option<Pkcs11>>,
    /// By URI, each with its private key.
    idle: Mutex<Vec<(String, Session, ObjectHandle)>>,
    /// Hashes of a token's serial number and a PIN that it refused. Logins hold the lock, so that
    /// no two try the same one.
    wrong_pins: Mutex<BTreeSet<u64>>,
}

#[derive(Clone)]
pub(super) struct Token(Arc<Named>);

struct Named {
    uri: String,
    attributes: Attributes,
    module_path: Box<Path>,
    module: Arc<Module>,
    calls: Arc<Semaphore>,
}

impl Token {
    pub fn new(uri: &str) -> Result<Self, String> {
        let form = "write it as pkcs11:token=LABEL;object=LABEL?module-path=PATH&pin-source=PATH";
        let (path, query) =
            uri.strip_prefix("pkcs11:").and_then(|rest| rest.split_once('?')).ok_or(form)?;
        let attributes = Attributes::parse(path.split(';').chain(query.split('&')), &ATTRIBUTES)?;
        attributes.path("pin-source")?;
        let module_path = attributes.path("module-path")?.ok_or(form)?;
        attributes.text("object").or(attributes.text("id")).ok_or(form)?;
        let module = MODULES.lock().entry(module_path.clone()).or_default().clone();
        let calls = Semaphore::new(CALLS_AT_ONCE).into();
        Ok(Self(Named { uri: uri.into(), attributes, module_path, module, calls }.into()))
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl Fn(&Named, &Session, ObjectHandle) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let (named, turn) = (self.0.clone(), self.0.calls.clone().acquire_owned().await);
        let call = move || {
            let _turn = turn;
            named.with_session(work)
        };
        tokio::task::spawn_blocking(call).await.map_err(|_| "the call was cut short")?
    }
}

impl Named {
    fn with_session<T>(
        &self,
        work: impl Fn(&Self, &Session, ObjectHandle) -> Result<T, String>,
    ) -> Result<T, String> {
        let Module { context, idle, .. } = &*self.module;
        let attempt = |(session, key): (Session, ObjectHandle)| {
            let done = work(self, &session, key)?;
            idle.lock().push((self.uri.clone(), session, key));
            Ok(done)
        };
        if context.read().is_none() {
            self.load(&mut context.write())?;
        }
        let shared = context.read();
        let kept = idle.lock().extract_if(.., |(uri, ..)| *uri == self.uri).next();
        if let Some((_, session, key)) = kept {
            match attempt((session, key)) {
                Ok(done) => return Ok(done),
                // The token may have restarted, which ends every session.
                Err(_) => {
                    drop(Vec::from_iter(idle.lock().extract_if(.., |(uri, ..)| *uri == self.uri)))
                }
            }
        }
        let outcome = shared
            .as_ref()
            .ok_or("its module is restarting".into())
            .and_then(|it| self.open(it))
            .and_then(attempt);
        drop(shared);
        // Many modules see a token that has come back only once they start anew.
        if outcome.is_err()
            && let Some(mut alone) = context.try_write()
            && idle.lock().is_empty()
        {
            alone.take().map(Pkcs11::finalize);
        }
        outcome
    }

    fn load(&self, context: &mut Option<Pkcs11>) -> Result<(), String> {
        if context.is_none() {
            let cannot = |error| format!("cannot load {:?}: {}", self.module_path, explain(error));
            let loaded = Pkcs11::new(&self.module_path).map_err(cannot)?;
            match loaded.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
                Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {
                    *context = Some(loaded)
                }
                Err(error) => return Err(cannot(error)),
            }
        }
        Ok(())
    }

    fn open(&self, context: &Pkcs11) -> Result<(Session, ObjectHandle), String> {
        let mut slots = context.get_slots_with_token().map_err(explain)?;
        slots.retain(|slot| self.is_named(context, *slot));
        let slot = only(&slots, "token")?;
        let session = context.open_ro_session(slot).map_err(explain)?;
        if let Some(path) = self.attributes.path("pin-source")? {
            let mut wrong_pins = self.module.wrong_pins.lock();
            let (pin, token) =
                (read_secret(&path)?, context.get_token_info(slot).map_err(explain)?);
            let attempt = sa_runtime::hash(&(token.serial_number(), &pin));
            let wrong = format!(
                "the token refused the PIN in {path:?}, which will not be tried again; correct \
                 that file"
            );
            if wrong_pins.contains(&attempt) {
                return Err(wrong);
            } else if token.user_pin_final_try() {
                return Err("one more wrong PIN would lock the token; log in to it once with its \
                            own tool"
                    .into());
            }
            match session.login(UserType::User, Some(&AuthPin::from(pin))) {
                Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => {}
                Err(Error::Pkcs11(
                    RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange,
                    _,
                )) => {
                    wrong_pins.insert(attempt);
                    return Err(wrong);
                }
                Err(error) => return Err(explain(error)),
            }
        }
        let key = only(&self.find(&session, ObjectClass::PRIVATE_KEY)?, "private key")?;
        Ok((session, key))
    }

    fn is_named(&self, context: &Pkcs11, slot: Slot) -> bool {
        context.get_token_info(slot).is_ok_and(|token| {
            let fields = [
                ("token", token.label()),
                ("serial", token.serial_number()),
                ("manufacturer", token.manufacturer_id()),
                ("model", token.model()),
                ("slot-id", &slot.id().to_string()),
            ];
            token.token_initialized()
                && fields.iter().all(|(name, value)| {
                    self.attributes.text(name).is_none_or(|wanted| wanted == *value)
                })
        })
    }

    fn find(&self, session: &Session, class: ObjectClass) -> Result<Vec<ObjectHandle>, String> {
        let given = |name| self.attributes.0.get(name).cloned();
        let template = [
            Some(Attribute::Class(class)),
            given("object").map(Attribute::Label),
            given("id").map(Attribute::Id),
        ];
        session.find_objects(&Vec::from_iter(template.into_iter().flatten())).map_err(explain)
    }

    /// An RSA key shows its public half itself. An ECDSA key has it in an object beside it.
    fn public_key(&self, session: &Session, private: ObjectHandle) -> Result<PublicKey, String> {
        let rsa = session
            .get_attributes(private, &[AttributeType::Modulus, AttributeType::PublicExponent]);
        let key = if let Ok([Attribute::Modulus(modulus), Attribute::PublicExponent(exponent)]) =
            rsa.as_deref()
        {
            PublicKey::from_rsa(modulus, exponent)
        } else {
            let public = only(&self.find(session, ObjectClass::PUBLIC_KEY)?, "public key")?;
            match &session.get_attributes(public, &[AttributeType::EcPoint]).map_err(explain)?[..] {
                // The point is wrapped in a DER string, whose length takes one byte or two.
                [Attribute::EcPoint(point)] => {
                    [2, 3, 0].into_iter().find_map(|at| PublicKey::from_der(point.get(at..)?))
                }
                _ => None,
            }
        };
        key.ok_or("the key is neither RSA nor ECDSA on P-256, P-384 or P-521".into())
    }
}

impl Backend for Token {
    fn describe(&self) -> BoxFuture<'_, Result<(PublicKey, Reference), String>> {
        self.call(|named, session, key| {
            Ok((named.public_key(session, key)?, Reference::Pkcs11(named.uri.clone())))
        })
        .boxed()
    }

    fn sign<'a>(
        &'a self,
        key: &'a PublicKey,
        message: &'a [u8],
    ) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        let is_rsa = key.algorithm() == "RS256";
        let input = [if is_rsa { DIGEST_INFO } else { &[] }, &key.digest(message)].concat();
        let sign = move |_: &Named, session: &Session, key| {
            session
                .sign(&if is_rsa { Mechanism::RsaPkcs } else { Mechanism::Ecdsa }, key, &input)
                .map_err(explain)
        };
        self.call(sign).boxed()
    }
}

fn only<T: Copy>(found: &[T], what: &str) -> Result<T, String> {
    match found {
        [one] => Ok(*one),
        [] => Err(format!(
            "no {what} matches the URI; check its labels, and that it has a pin-source"
        )),
        _ => Err(format!("more than one {what} matches the URI; name it more exactly")),
    }
}

/// The library's own text for a return value is a paragraph of the standard.
fn explain(error: Error) -> String {
    match error {
        Error::Pkcs11(value, function) => format!("C_{function:?} returned {value:?}"),
        other => other.to_string(),
    }
}
