// Linked into a SYCL library, takes the place of the runtime and keeps the library's descriptor.
static void *registered;

extern "C" {
__attribute__((visibility("hidden"))) void __sycl_register_lib(void *given) { registered = given; }
__attribute__((visibility("hidden"))) void __sycl_unregister_lib(void *) {}
void *descriptor() { return registered; }
}
