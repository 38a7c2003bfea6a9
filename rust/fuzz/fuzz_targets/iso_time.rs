#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = rowpane_fuzz::iso_time(bytes));
