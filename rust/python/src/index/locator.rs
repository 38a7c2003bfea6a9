//! The index in the shape of the dict that code-loader keeps on a response.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyNone, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};
use rowpane_core::index::GroupIndex;

use super::{build, scalar};

/// Maps an id to the very list that held it, and its position there.
#[pyclass(frozen, mapping, module = "rowpane._core")]
pub struct Locator {
    index: GroupIndex,
    groups: Vec<Py<PyAny>>,
}

#[pymethods]
impl Locator {
    #[new]
    fn new(py: Python<'_>, groups: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        let index = build(py, &groups, None, None)?;
        Ok(Self { index, groups: groups.into_iter().map(Bound::unbind).collect() })
    }

    fn find(&self, id: &Bound<'_, PyAny>) -> PyResult<Option<(u32, u32)>> {
        scalar::with_id(id, |id| self.index.locate(id))
    }

    fn __contains__(&self, id: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(self.find(id)?.is_some())
    }

    fn __getitem__<'py>(&self, id: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
        match self.find(id)? {
            Some((group, position)) => {
                (&self.groups[group as usize], position).into_pyobject(id.py())
            }
            None => Err(PyKeyError::new_err((id.clone().unbind(),))),
        }
    }

    /// Pickles and deep-copies as `None`, so a response can be unpickled where rowpane is missing.
    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, Bound<'py, PyTuple>) {
        (py.get_type::<PyNone>(), PyTuple::empty(py))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.groups.iter().try_for_each(|group| visit.call(group))
    }
}
