// Completes a prompt: mpirun -np 2 complete MODEL.gguf "Once upon a time"

#include <numoe/model.h>

#include <iostream>

using namespace numoe::coordinator;

int main(int argc, char** argv) {
  // Only rank 0 runs this function. The other ranks compute their shares of each step.
  return run_on_ranks([&](Ranks& ranks) {
    if (argc != 3) throw std::runtime_error("the arguments are not two; give a GGUF file and a prompt");
    Model model(argv[1]);

    Task task;
    task.prompt = model.encode(argv[2]);
    task.most_tokens = 32;
    task.sampling.temperature = 0;

    ModelOptions options;
    options.context = task.prompt.size() + task.most_tokens;
    model.load(ranks, options);

    Session session(model);
    session.generate(task, [](const Piece& piece) { std::cout << piece.text << std::flush; });
    std::cout << '\n';
    return EXIT_SUCCESS;
  });
}
