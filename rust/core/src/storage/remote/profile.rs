//! AWS's shared `credentials` and `config` files, which `object_store` does not read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::settings::Environment;

/// The entries of the profile `name`, or `None` if neither file has it.
pub fn read(name: &str, environment: &Environment) -> Option<BTreeMap<String, String>> {
    let text = |variable: &str, file: &str| {
        let home = environment.get("HOME").or(environment.get("USERPROFILE")).map(PathBuf::from);
        let path = environment
            .get(variable)
            .map(PathBuf::from)
            .or(home.map(|home| home.join(".aws").join(file)))?;
        std::fs::read_to_string(path).ok()
    };
    let (config, credentials) =
        (text("AWS_CONFIG_FILE", "config"), text("AWS_SHARED_CREDENTIALS_FILE", "credentials"));
    let mut found = None;
    for text in [config, credentials].iter().flatten() {
        let mut is_inside = false;
        // Indented lines are the settings of single services.
        for line in text.lines().filter(|line| !line.starts_with(['#', ';', ' ', '\t'])) {
            if let Some((section, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']'))
            {
                is_inside = section.trim().trim_start_matches("profile ").trim() == name;
            }
            if is_inside {
                let entry = line
                    .split_once('=')
                    .map(|(key, value)| (key.trim().to_ascii_lowercase(), value.trim().into()));
                found.get_or_insert_with(BTreeMap::new).extend(entry);
            }
        }
    }
    found
}
