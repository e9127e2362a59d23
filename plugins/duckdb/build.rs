//! Lets the library find libduckdb where it was built against it.

fn main() {
    println!("cargo::rerun-if-env-changed=DUCKDB_LIB_DIR");
    if let (Ok(folder), Ok(_)) = (std::env::var("DUCKDB_LIB_DIR"), std::env::var("CARGO_CFG_UNIX")) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
}
