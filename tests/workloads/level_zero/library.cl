// The function that importer.cl lacks.
int tripled(int x) { return 3 * x; }
