//! Arguments that arrive as JSON.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// An error leaves out the line and column, since the user never sees the JSON.
pub fn parse<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(|why| {
        let message = why.to_string();
        PyValueError::new_err(
            message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned(),
        )
    })
}
