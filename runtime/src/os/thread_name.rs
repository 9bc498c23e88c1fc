//! The name that Rust has for this thread.

/// Reads the name from the `Debug` form of a `thread::Scope`, which holds the thread's handle. If that form
/// changes, this returns `None`. `thread::current` cannot be used: it panics in the last moments of a thread, which
/// ends a process that is built to abort, and nothing says when those moments have come.
pub(super) fn rusts_thread_name() -> Option<String> {
    let text = std::thread::scope(|scope| format!("{scope:?}"));
    let mut chars = text.split_once("name: Some(\"")?.1.chars();
    let mut name = String::new();
    loop {
        name.push(match chars.next()? {
            '"' => return Some(name),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'u' => {
                    let digits =
                        String::from_iter(chars.by_ref().skip(1).take_while(|&c| c != '}'));
                    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
                }
                other => other,
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_name_comes_back_whole() {
        for name in ["", "worker", "a \"b\"\\n\n\t\r'\u{1b}\u{301}é😀, name: Some(\"c\")"] {
            let thread = std::thread::Builder::new().name(name.to_owned());
            assert_eq!(
                thread.spawn(super::rusts_thread_name).unwrap().join().unwrap().unwrap(),
                name
            );
        }
        assert_eq!(std::thread::spawn(super::rusts_thread_name).join().unwrap(), None);
    }
}
