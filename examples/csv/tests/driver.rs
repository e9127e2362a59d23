//! The driver, called directly. `sqldock plugins check` tests it as a library.

use sqldock_csv::Engine;
use sqldock_plugin_api::{Driver, Rows, Target};

#[test]
fn numbers_compare_as_numbers_and_codes_stay_text() {
    let url = format!("csv://{}/sample", env!("CARGO_MANIFEST_DIR"));
    let mut session = Engine.connect(&Target { url, ..Target::default() }).unwrap();
    let found = Rows::read(&mut *session, "SELECT item, postcode FROM stock WHERE price < 100", &[]).unwrap();
    assert_eq!((found.rows.len(), found.rows[0].str(0), found.rows[0].str(1)), (1, "lamp", "0150"));
    assert!(Rows::read(&mut *session, "DELETE FROM stock", &[]).is_err());
}
