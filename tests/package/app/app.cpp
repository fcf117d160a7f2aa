// app MODEL FOLDER: runs the model on FOLDER/NAME.npy, saves FOLDER/output.npy, and prints the plan
// and the files that the process has mapped.
#include <backplane/backplane.hpp>
#include <fstream>
#include <iostream>

#ifdef CROWDED
#include <google/protobuf/descriptor.pb.h>
#endif

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string folder = argv[2];
  const backplane::Runtime runtime;
  const backplane::Program program = runtime.compile(argv[1], "cpu");
  backplane::Inputs inputs;
  for (const backplane::Port& port : program.model().inputs()) {
    inputs.emplace_back(port.name, backplane::Tensor::load(folder + "/" + port.name + ".npy"));
  }
  program.run(inputs)[0].save(folder + "/output.npy");
#ifdef CROWDED
  google::protobuf::FileDescriptorProto message;
  message.set_name(folder);
  int failures = message.SerializeAsString().empty() ? 1 : 0;
#pragma omp parallel for reduction(+ : failures) num_threads(2)
  for (int i = 0; i < 4; ++i) failures += program.run(inputs).empty() ? 1 : 0;
  if (failures > 0) return 1;
#endif
  std::cout << program.plan() << std::ifstream("/proc/self/maps").rdbuf();
}
