//! One id, from Python and back.

use pyo3::exceptions::{PyException, PyUnicodeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyString};
use pyo3::{ffi, intern};
use rowpane_core::index::Id;

/// The value of an object of exactly the type `int`, if it fits. Runs no Python code.
#[inline]
pub fn small_int(object: &Bound<'_, PyAny>) -> Option<i64> {
    if !object.is_exact_instance_of::<PyInt>() {
        return None;
    }
    let mut overflow = 0;
    // SAFETY: the object is a live int, for which this call cannot raise.
    let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &raw mut overflow) };
    (overflow == 0).then_some(value)
}

/// Calls `with` on the id that `object` would find as the key of a dict, or on `Id::Null` if it
/// would find none. An unhashable object is a `TypeError`, as it is there.
#[inline]
pub fn with_id<T>(object: &Bound<'_, PyAny>, with: impl FnOnce(Id) -> T) -> PyResult<T> {
    if let Some(value) = small_int(object) {
        return Ok(with(Id::Int(value.into())));
    }
    if let Ok(text) = object.cast_exact::<PyString>()
        && let Ok(text) = text.to_str()
    {
        return Ok(with(Id::Text(text.as_bytes())));
    }
    let Some(plain) = plain_equal(object)? else {
        return Ok(with(Id::Null));
    };
    if let Ok(text) = plain.cast::<PyString>() {
        return Ok(with(Id::Text(encode(text)?.as_bytes())));
    }
    if let Some(value) = small_int(&plain).map(i128::from).or_else(|| plain.extract().ok()) {
        return Ok(with(Id::Int(value)));
    }
    let digits = plain.call_method1(intern!(object.py(), "__format__"), ("x",))?;
    Ok(with(Id::Hex(digits.cast::<PyString>()?.to_str()?.as_bytes())))
}

/// A copy of `text` in UTF-8, with any lone surrogates.
pub fn encode<'py>(text: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyBytes>> {
    // SAFETY: `text` is a live str and the names are C strings. The result is a new reference.
    let encoded = unsafe {
        let bytes = ffi::PyUnicode_AsEncodedString(
            text.as_ptr(),
            c"utf-8".as_ptr(),
            c"surrogatepass".as_ptr(),
        );
        Bound::from_owned_ptr_or_err(text.py(), bytes)?
    };
    Ok(encoded.cast_into()?)
}

/// The plain `int` or `str` that is the same key as `object`, if there is one.
fn plain_equal<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let py = object.py();
    if object.is_exact_instance_of::<PyInt>() || object.is_exact_instance_of::<PyString>() {
        return Ok(Some(object.clone()));
    }
    let hash = object.hash()?;
    let candidate = if object.is_instance_of::<PyString>() {
        // Not `str(object)`: an enum would give its name.
        py.get_type::<PyString>().call_method1(intern!(py, "__str__"), (object,))
    } else if is_integer(object) {
        py.get_type::<PyInt>().call1((object,))
    } else if let Some(real) = object.getattr_opt(intern!(py, "real"))? {
        py.get_type::<PyInt>().call1((real,))
    } else {
        object.str().map(Bound::into_any)
    };
    match candidate {
        Ok(plain) => Ok((plain.hash()? == hash && plain.eq(object)?).then_some(plain)),
        // NaN and the infinities have no int.
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(None),
        Err(interrupt) => Err(interrupt),
    }
}

/// Whether `object` has `__index__`.
pub fn is_integer(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is live, and this call cannot raise.
    unsafe { ffi::PyIndex_Check(object.as_ptr()) != 0 }
}

/// `None` if the stored bytes are no id, which takes a damaged file.
pub fn to_python<'py>(py: Python<'py>, id: Id) -> PyResult<Option<Bound<'py, PyAny>>> {
    let converted = match id {
        Id::Int(value) => Ok(match i64::try_from(value) {
            Ok(small) => small.into_pyobject(py)?.into_any(),
            Err(_) => value.into_pyobject(py)?.into_any(),
        }),
        Id::Hex(digits) => {
            return Ok(py.get_type::<PyInt>().call1((PyBytes::new(py, digits), 16)).ok());
        }
        // SAFETY: the pointer and length are those of a slice. The result is a new reference.
        Id::Text(text) => unsafe {
            let (start, len) = (text.as_ptr().cast(), text.len() as ffi::Py_ssize_t);
            Bound::from_owned_ptr_or_err(
                py,
                ffi::PyUnicode_DecodeUTF8(start, len, c"surrogatepass".as_ptr()),
            )
        },
        Id::Null => Ok(py.None().into_bound(py)),
    };
    match converted {
        Err(error) if error.is_instance_of::<PyUnicodeError>(py) => Ok(None),
        other => other.map(Some),
    }
}
