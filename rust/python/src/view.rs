//! `Windows`, `Rows` and their views. Recipes and steps arrive as JSON.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowpane_core::gather::Output;
use rowpane_core::process::lock;
use rowpane_core::{cache, memory, pending, windows};

use crate::call::{POLL, brief, long, with_progress};
use crate::error::to_exception;
use crate::json::parse;
use crate::output::{to_dict, to_value};

type Indices<'py> = PyReadonlyArray1<'py, i64>;
pub type Counts<'py> = Bound<'py, PyArray1<i64>>;

#[pyclass(frozen, module = "rowpane._core")]
pub struct View(pub Arc<windows::View>);

#[pymethods]
impl View {
    #[staticmethod]
    fn open_windows(py: Python<'_>, recipe: &str, progress: Option<Py<PyAny>>) -> PyResult<Self> {
        let recipe = parse(recipe)?;
        with_progress(py, progress.as_ref(), |watch| windows::View::open_windows(recipe, watch))
            .map(Arc::new)
            .map(Self)
    }

    #[staticmethod]
    fn open_rows(py: Python<'_>, recipe: &str, progress: Option<Py<PyAny>>) -> PyResult<Self> {
        let recipe = parse(recipe)?;
        with_progress(py, progress.as_ref(), |watch| windows::View::open_rows(recipe, watch))
            .map(Arc::new)
            .map(Self)
    }

    fn apply(&self, py: Python<'_>, step: &str, progress: Option<Py<PyAny>>) -> PyResult<Self> {
        let step = parse(step)?;
        with_progress(py, progress.as_ref(), |watch| self.0.apply(step, watch))
            .map(Arc::new)
            .map(Self)
    }

    fn __len__(&self) -> usize {
        self.0.len() as usize
    }

    fn submit(&self, indices: Indices<'_>) -> PyResult<Pending> {
        let (view, indices) = (self.0.clone(), indices.as_array().to_vec());
        pending::Pending::spawn(self.0.data.cache.threads, move |watch| view.take(&indices, watch))
            .map(Pending)
            .map_err(to_exception)
    }

    fn hold(&self, py: Python<'_>, starts: Indices<'_>, stops: Indices<'_>) -> PyResult<Hold> {
        let ranges: Vec<_> = starts
            .as_array()
            .iter()
            .zip(stops.as_array())
            .map(|(&start, &stop)| start as u64..stop as u64)
            .collect();
        brief(py, || Ok(self.0.hold(ranges.into_iter()))).map(Hold::new)
    }

    fn prefetch(&self, py: Python<'_>, indices: Indices<'_>) -> PyResult<Hold> {
        let indices = indices.as_array().to_vec();
        brief(py, || self.0.prefetch(&indices)).map(Hold::new)
    }

    fn groups<'py>(&self, py: Python<'py>) -> PyResult<(Counts<'py>, Counts<'py>, u64)> {
        let groups = brief(py, || Ok(self.0.groups()))?;
        Ok((groups.sizes.into_pyarray(py), groups.bytes.into_pyarray(py), groups.whole_bytes))
    }

    fn sample_bytes(&self) -> usize {
        self.0.gather().sample_bytes()
    }

    fn fingerprint(&self, py: Python<'_>) -> PyResult<String> {
        brief(py, || Ok(self.0.fingerprint()))
    }

    fn counters(&self) -> std::collections::BTreeMap<&'static str, u64> {
        let (data, cache) = (&self.0.data, &self.0.data.cache);
        let counts = [
            data.bytes_read(),
            cache.rows_decoded(),
            cache.blocks_decoded(),
            cache.bytes(),
            memory::buffers_mapped(),
        ];
        ["bytes_read", "rows_decoded", "blocks_decoded", "cache_bytes", "buffers_mapped"]
            .into_iter()
            .zip(counts)
            .collect()
    }

    fn files(&self) -> Vec<(&str, u64)> {
        self.0.data.files.files.iter().map(|file| (&*file.object.name, file.rows())).collect()
    }

    fn etags(&self) -> Vec<&str> {
        let objects = self.0.data.files.files.iter().map(|file| &file.object);
        objects.filter(|object| object.backend.is_remote()).map(|object| &*object.version).collect()
    }

    fn blank_files(&self) -> Vec<&str> {
        let objects = self.0.data.files.files.iter().map(|file| &file.object);
        objects.filter(|object| object.size == 0).map(|object| &*object.name).collect()
    }

    fn root(&self) -> &str {
        rowpane_core::table::common_root(&self.0.data.files.files)
    }

    fn summary(&self, py: Python<'_>) -> PyResult<String> {
        brief(py, || Ok(serde_json::json!(self.0.summary()).to_string()))
    }

    fn shapes(&self) -> Vec<(String, Vec<usize>, String)> {
        self.0.shapes()
    }

    fn origin<'py>(
        &self,
        py: Python<'py>,
        indices: Indices<'_>,
        offsets: Vec<i64>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let indices = indices.as_array().to_vec();
        long(py, |watch| self.0.origin(&indices, &offsets, watch))?
            .into_iter()
            .map(|output| to_value(py, output))
            .collect()
    }

    fn time_cutoffs(
        &self,
        py: Python<'_>,
        shares: Vec<f64>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Vec<i64>> {
        with_progress(py, progress.as_ref(), |watch| self.0.time_cutoffs(&shares, watch))
    }

    fn statistics<'py>(
        &self,
        py: Python<'py>,
        by_series: bool,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Bound<'py, PyDict>, Bound<'py, PyDict>)> {
        let (keys, columns) =
            with_progress(py, progress.as_ref(), |watch| self.0.statistics(by_series, watch))?;
        Ok((to_dict(py, keys)?, to_dict(py, columns)?))
    }

    fn scale_of<'py>(
        &self,
        py: Python<'py>,
        field: &str,
        indices: Indices<'_>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let indices = indices.as_array().to_vec();
        to_value(py, brief(py, || self.0.scale_of(field, &indices))?)
    }

    fn vocabularies<'py>(
        &self,
        py: Python<'py>,
        refit: bool,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        to_dict(
            py,
            with_progress(py, progress.as_ref(), |watch| self.0.vocabularies(refit, watch))?,
        )
    }
}

#[pyclass(frozen, module = "rowpane._core")]
struct Pending(pending::Pending<Vec<Output>>);

#[pymethods]
impl Pending {
    fn result<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        // A batch that is ready is taken without letting go of the GIL, which may be slow to
        // regain.
        let mut batch = self.0.wait(Duration::ZERO).map_err(to_exception)?;
        loop {
            if let Some(batch) = batch {
                return to_dict(py, batch);
            }
            py.check_signals().inspect_err(|_| self.0.cancel())?;
            batch = brief(py, || self.0.wait(POLL))?;
        }
    }

    fn is_ready(&self) -> bool {
        self.0.has_succeeded()
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}

#[pyclass(frozen, module = "rowpane._core")]
struct Hold(Mutex<Option<cache::Hold>>);

impl Hold {
    fn new(hold: cache::Hold) -> Self {
        Self(Mutex::new(Some(hold)))
    }
}

#[pymethods]
impl Hold {
    fn release(&self) {
        lock(&self.0).take();
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<View>()?;
    module.add_class::<Pending>()?;
    module.add_class::<Hold>()
}
