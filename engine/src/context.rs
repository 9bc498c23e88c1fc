//! What an operator's code is given: its variables, and an engine for its sub-operators.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLockReadGuard, RwLockWriteGuard};

use crate::access::{Access, Mode};
use crate::route::{Route, Routed};
use crate::running::{Borrow, Running};
use crate::{Engine, Error, Var};

/// A running operator. As an [`Engine`] it takes sub-operators, and its waits cover only them.
///
/// ```
/// use opscope_engine::{Engine, Op, Threaded, Var};
///
/// let (engine, y) = (Threaded::with_workers(1)?, Var::new(0));
/// let output = y.clone();
/// engine.push(Op::custom("Answer").writes(&y).run(move |cx| {
///     let half = Var::new(0);
///     let target = half.clone();
///     cx.push(Op::named("fill").writes(&half).run(move |cx| {
///         *cx.write(&target)? = 21;
///         Ok(())
///     }));
///     *cx.write(&output)? = 2 * *cx.read(&half)?; // the read waits for `fill`
///     Ok(())
/// }));
/// assert_eq!(y.get(&engine)?, 42);
/// # Ok::<(), opscope_engine::Error>(())
/// ```
pub struct Context(pub(crate) Arc<Running>);

impl Context {
    /// Borrows a declared or local variable, after this operator's sub-operators have written it.
    ///
    /// The errors are [`Error::Undeclared`], [`Error::Borrowed`], and that of a sub-operator
    /// which poisoned the variable.
    pub fn read<'a, T>(&'a self, var: &'a Var<T>) -> Result<Ref<'a, T>, Error> {
        let _borrow = self.borrow(var.access(Mode::Read))?;
        Ok(Ref { value: var.try_read()?, _borrow })
    }

    /// Borrows a variable for writing, after this operator's sub-operators are done with it.
    /// The errors are those of [`read`](Self::read).
    pub fn write<'a, T>(&'a self, var: &'a Var<T>) -> Result<RefMut<'a, T>, Error> {
        let _borrow = self.borrow(var.access(Mode::Write))?;
        Ok(RefMut { value: var.try_write()?, _borrow })
    }

    /// Makes a variable that is local to this operator, from any thread. On the operator's own
    /// thread [`Var::new`] does the same.
    #[track_caller]
    pub fn local<T>(&self, value: T) -> Var<T> {
        Var::local_to(self.0.id, value)
    }

    fn borrow(&self, access: Access) -> Result<Borrow<'_>, Error> {
        if self.0.has_pushed.load(Relaxed) {
            self.route().take_turn(access)?;
        } else {
            self.0.check_declared(&access)?;
        }
        Ok(self.0.note_borrow(access))
    }
}

impl Engine for Context {}

impl Routed for Context {
    fn route(&self) -> Route<'_> {
        Route::inside(&self.0)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.0.op).finish()
    }
}

/// A shared borrow of a variable, from [`Context::read`].
pub struct Ref<'a, T> {
    value: RwLockReadGuard<'a, T>,
    _borrow: Borrow<'a>,
}

/// An exclusive borrow of a variable, from [`Context::write`].
pub struct RefMut<'a, T> {
    value: RwLockWriteGuard<'a, T>,
    _borrow: Borrow<'a>,
}

impl<T> Deref for Ref<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Deref for RefMut<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for RefMut<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Ref<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for RefMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
