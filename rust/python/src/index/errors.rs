//! The index's errors, with their evidence as attributes.

use pyo3::prelude::*;
use rowpane_core::index::{Duplicates, Place, Unknown};

use super::scalar::to_python;

/// Raises what `make` gets out of `rowpane._errors`, or else the failure to make it.
fn raise(
    make: impl for<'py> FnOnce(&Bound<'py, PyModule>) -> PyResult<Bound<'py, PyAny>>,
) -> PyErr {
    Python::attach(|py| {
        let made = py.import("rowpane._errors").and_then(|errors| make(&errors));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn duplicate_error(duplicates: &Duplicates) -> PyErr {
    raise(|errors| {
        let place = |place: &Place| {
            let (path, row) = place.file.clone().unzip();
            errors.call_method1("Place", (place.group, place.position, path, row))
        };
        let listed = duplicates.earliest.iter().map(|repeat| {
            let id = to_python(errors.py(), repeat.id.borrowed())?;
            errors.call_method1("Duplicate", (id, place(&repeat.first)?, place(&repeat.second)?))
        });
        let listed = listed.collect::<PyResult<Vec<_>>>()?;
        errors.call_method1("DuplicateIdError", (duplicates.to_string(), listed, duplicates.count))
    })
}

/// `given` is the caller's own object for the id, if there is one.
pub fn unknown_error(unknown: &Unknown, given: Option<Py<PyAny>>) -> PyErr {
    raise(|errors| {
        let py = errors.py();
        let id = match given {
            Some(id) => id.into_bound(py),
            None => to_python(py, unknown.id.borrowed())?.into_pyobject(py)?,
        };
        errors.call_method1("UnknownIdError", (unknown.describe(id.repr()?), id))
    })
}
