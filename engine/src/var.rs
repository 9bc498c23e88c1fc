//! Variables: the values that operators share.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError, TryLockResult};

use crate::access::{Access, AnyVar, CURRENT_OPERATOR, Key, Keyed, Mode, unique_id};
use crate::{Engine, Error};

/// A value that operators read and write. Clones are handles to the same value, which lives
/// until the last of them, those held by queued operators included, is dropped.
///
/// A variable made inside an operator is local to it: that operator uses it without declaring it.
pub struct Var<T>(Arc<Shared<T>>);

struct Shared<T> {
    key: Key,
    /// This lock is never waited for. The scheduler already keeps conflicting users apart, and the lock only avoids the
    /// need for `unsafe`.
    value: RwLock<T>,
}

impl<T> Var<T> {
    /// Makes a variable that holds `value`.
    #[track_caller]
    pub fn new(value: T) -> Self {
        Self::local_to(CURRENT_OPERATOR.get(), value)
    }

    #[track_caller]
    pub(crate) fn local_to(maker: u64, value: T) -> Self {
        let key = Key { id: unique_id(), maker, made_at: Location::caller() };
        Self(Arc::new(Shared { key, value: RwLock::new(value) }))
    }

    /// Waits as [`Engine::wait_for`] does, with the same errors, and gives a copy of the value.
    pub fn get(&self, engine: &dyn Engine) -> Result<T, Error>
    where
        T: Clone,
    {
        let route = engine.route();
        let _turn = route.take_turn(self.access(Mode::Read))?;
        Ok(self.try_read()?.clone())
    }

    pub(crate) fn access(&self, mode: Mode) -> Access {
        Access { var: self.0.key, mode }
    }

    pub(crate) fn try_read(&self) -> Result<RwLockReadGuard<'_, T>, Error> {
        self.borrowed(self.0.value.try_read())
    }

    pub(crate) fn try_write(&self) -> Result<RwLockWriteGuard<'_, T>, Error> {
        self.borrowed(self.0.value.try_write())
    }

    fn borrowed<G>(&self, attempt: TryLockResult<G>) -> Result<G, Error> {
        match attempt {
            Ok(guard) => Ok(guard),
            // The engine has already reported the panic, once.
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Error::Borrowed { variable: self.0.key.made_at }),
        }
    }
}

impl<T> Clone for Var<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Default> Default for Var<T> {
    #[track_caller]
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for Var<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Var(made at {})", self.0.key.made_at)
    }
}

impl<T> AnyVar for Var<T> {}

impl<T> Keyed for Var<T> {
    fn key(&self) -> Key {
        self.0.key
    }
}
