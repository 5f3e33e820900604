//! Panics with the common types of the standard library in scope. Its argument ends the panic's message.

#[allow(dead_code)]
struct Order {
    id: u8,
    item: Option<String>,
}

#[allow(unused_variables)]
fn serve(greeting: &str, sizes: &[u16], order: Box<Order>) {
    let name = String::from("café");
    let counts = vec![-1, 2];
    let (some, none, letter) = (Some(3u32), None::<Box<u8>>, 'é');
    let outcome: Result<u8, &str> = Err("late");
    panic!("no {}", std::env::args().nth(1).unwrap_or_default());
}

fn main() {
    serve("hello", &[4, 5], Box::new(Order { id: 65, item: Some("tea".into()) }));
}
