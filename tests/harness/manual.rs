//! Reading the manual, so that tests can try what it shows.

/// The fenced blocks of one language in a Markdown page.
pub fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks.filter(|(name, _)| name.trim() == language).map(|(_, code)| code).collect()
}
