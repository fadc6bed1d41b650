//! The pages on errors and security say what the code does.

use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

fn sources(folder: &Path) -> String {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.map(|path| if path.is_dir() { sources(&path) } else { read(path) }).collect()
}

#[test]
fn every_refusal_code_is_listed_with_its_sqlstate() {
    let (page, code) =
        (read("docs/errors.md"), sources(&root().join("policy/src")) + &sources(&root().join("proxy/src")));
    let declarations =
        code.split("::new(\"").skip(1).filter_map(|rest| rest.split_once("\")")?.0.split_once("\", \""));
    let codes: Vec<_> =
        declarations.filter(|(name, sqlstate)| sqlstate.len() == 5 && !name.contains(' ')).collect();
    assert!(codes.len() > 50);
    for (name, sqlstate) in codes {
        let after = page.split_once(&format!("`{name}`")).unwrap_or_else(|| panic!("{name} is not listed")).1;
        assert_eq!(after.split('|').nth(1).unwrap().trim(), sqlstate, "{name}");
    }
}

#[test]
fn every_test_that_is_named_for_a_threat_exists() {
    let page = read("docs/security.md");
    let paths = page.split('`').skip(1).step_by(2).map(|code| code.split("::").collect::<Vec<_>>());
    let tests: Vec<_> = paths.filter(|parts| parts.len() == 3).collect();
    assert!(tests.len() > 20);
    for test in tests {
        assert!(
            read(format!("tests/{}/{}.rs", test[0], test[1])).contains(&format!("fn {}(", test[2])),
            "{test:?}"
        );
    }
}
