// A kernel that needs library.cl.
int tripled(int x);
kernel void triple(global int *x) { *x = tripled(*x); }
