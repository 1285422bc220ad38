// Runs each copy of twin.cu that is linked in.
extern "C" void (*__start_twins[])(), (*__stop_twins[])();

int main() {
  for (auto each = __start_twins; each != __stop_twins; each++) (*each)();
}
