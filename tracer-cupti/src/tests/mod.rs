mod layouts;
mod lifecycle;
