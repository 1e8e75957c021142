// The cache's folder models--OWNER--NAME holds blobs/HASH, refs/REVISION with a commit in it, and links to
// the blobs in snapshots/COMMIT. An empty file in .no_exist/COMMIT says that the model has no such file.
#include "data/hub.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <regex>

#include "data/libraries/download.h"
#include "kernels/error.h"
#include "kernels/interrupt.h"
#include "kernels/scope_exit.h"

namespace conmatch {
namespace {

constexpr const char *kHubConfig = "config.json", *kHubWeights = "model.safetensors";
constexpr long kOk = 200, kUnauthorized = 401, kForbidden = 403, kNotFound = 404;

std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

Path expand_home(const std::string& path) {
  return path.starts_with("~/") ? variable("HOME") + path.substr(1) : path;
}

Path hub_home() {
  return expand_home(variable("HF_HOME", variable("XDG_CACHE_HOME", "~/.cache") + "/huggingface"));
}

std::string trimmed(std::string words) {
  words.erase(words.find_last_not_of(" \t\r\n") + 1);
  return words.erase(0, words.find_first_not_of(" \t\r\n"));
}

bool is_turned_on(const char* name) {
  return std::regex_match(variable(name).substr(0, 8), std::regex("1|on|yes|true", std::regex::icase));
}

// `hf auth login` keeps the token in a file.
std::string hub_token() {
  if (is_turned_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  const Path file = expand_home(variable("HF_TOKEN_PATH", hub_home() / "token"));
  std::string token = variable("HF_TOKEN");
  if (token.empty() && access(file.c_str(), R_OK) == 0) token = read_file(file);
  token = trimmed(token);
  require(std::ranges::all_of(token, [](char letter) { return letter > ' '; }),
          "the Hugging Face token has a space or a line break in it; set HF_TOKEN anew");
  return token;
}

bool is_hex(const std::string& words, size_t digits) {
  return words.size() == digits && words.find_first_not_of("0123456789abcdef") == words.npos;
}

// A file's tag is its SHA-256 if Git LFS holds it, and otherwise its hash in Git.
Checksum checksum_in(HeadResponse response, const std::string& url) {
  std::string tag = response.headers[response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag"];
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  require(is_hex(tag, 40) || is_hex(tag, 64), url,
          " comes without its hash; is HF_ENDPOINT a mirror of the hub?");
  return {tag.size() == 64 ? Checksum::kSha256 : Checksum::kGitBlob, tag};
}

void make_folder_for(const Path& file) {
  std::error_code error;
  create_directories(file.parent_path(), error);
  require(!error, "cannot make ", file.parent_path().string(), ": ", error.message(),
          "; set HF_HUB_CACHE to a folder that you can write");
}

// These notes only save later requests, so a cache that is read-only does without them.
void try_to_note(const Path& file, const std::string& contents) {
  try {
    if (exists(file) && read_file(file) == contents) return;
    make_folder_for(file);
    write_pieces(file, {{contents}}, {.draft = text(file.string(), ".", getpid())});
  } catch (const std::exception&) {
    return;
  }
}

// Waits for the lock that the hub's clients take for a blob, and for each other.
void download_blob(const DownloadRequest& request, const Path& lock, const std::string& shown) {
  make_folder_for(lock);
  const int descriptor = open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
  require(descriptor >= 0, "cannot write ", lock.string(), ": ", std::strerror(errno));
  const ScopeExit unlock([descriptor] { close(descriptor); });
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) InterruptCheck::run();

  using Clock = std::chrono::steady_clock;
  Clock::time_point due = Clock::now() + std::chrono::milliseconds(500);
  bool has_posted = false;
  const ScopeExit end_bar([&] {
    if (has_posted) post_message({Message::kProgress, "", 1});
  });
  download(request, [&](int64_t done, int64_t total) {
    if (Clock::now() < due || done >= total) return;
    due = Clock::now() + std::chrono::milliseconds(100);
    has_posted = true;
    post_message({Message::kProgress,
                  text("downloading ", shown, "  ", done / 1000000, "/", total / 1000000, " MB"),
                  static_cast<double>(done) / static_cast<double>(total)});
  });
}

}  // namespace

bool is_hub_name(const std::string& words) {
  constexpr size_t kLongest = 400;
  static const std::regex kName(R"(([A-Za-z0-9][\w.-]*)/(\w[\w.-]*)(@\w[\w.-]*(/\w[\w.-]*)*)?)");
  static const std::regex kFile(R"(.*\.(safetensors|pth|pt|bin|ckpt|json|onnx))");
  std::smatch parts;
  if (words.size() > kLongest || !std::regex_match(words, parts, kName)) return false;
  if (words.find("..") != words.npos || words.find("--") != words.npos) return false;
  std::error_code ignored;
  if (std::filesystem::exists(words, ignored)) return false;
  return parts[3].matched ||
         (!std::filesystem::exists(parts.str(1), ignored) && !std::regex_match(words, kFile));
}

HubModel::HubModel(const std::string& name)
    : repository_(name.substr(0, name.find('@'))),
      endpoint_(variable("HF_ENDPOINT", "https://huggingface.co")) {
  require<UsageError>(is_hub_name(name), "'", name, "' is not of the form OWNER/NAME[@REVISION]");
  require(endpoint_.starts_with("http://") || endpoint_.starts_with("https://"),
          "HF_ENDPOINT must start with http:// or https://");
  endpoint_.erase(endpoint_.find_last_not_of('/') + 1);
  token_ = hub_token();
  const Path cache = expand_home(variable("HF_HUB_CACHE", hub_home() / "hub"));
  folder_ = cache / ("models--" + std::regex_replace(repository_, std::regex("/"), "--"));
  if (is_turned_on("HF_HUB_OFFLINE")) why_offline_ = "HF_HUB_OFFLINE is set; unset it";
  find_commit(name.size() > repository_.size() ? name.substr(repository_.size() + 1) : "main");
}

std::string HubModel::url_of(const std::string& revision, const std::string& file) const {
  return text(endpoint_, "/", repository_, "/resolve/", std::regex_replace(revision, std::regex("/"), "%2F"),
              "/", file);
}

void HubModel::find_commit(const std::string& revision) {
  const Path ref = folder_ / "refs" / revision;
  commit_ = is_hex(revision, 40) ? revision : is_regular_file(ref) ? trimmed(read_file(ref)) : "";
  const bool is_cached = is_hex(commit_, 40) && exists(folder_ / "snapshots" / commit_ / kHubConfig);
  if (is_cached && commit_ == revision) return;

  HeadResponse response;
  if (why_offline_.empty()) response = request_head(url_of(revision, kHubConfig), token_);
  const long status = response.status;
  if (why_offline_.empty() && status != kOk && status != kUnauthorized && status != kForbidden &&
      status != kNotFound) {
    why_offline_ = text(endpoint_, " cannot be reached (",
                        status == 0 ? response.cause : text("HTTP ", status), "); check the network");
  }
  if (!why_offline_.empty()) {
    require(is_cached, repository_, " is not in the cache, and ", why_offline_,
            ", or give --init a local folder");
    return;
  }
  const std::string& code = response.headers["x-error-code"];
  if (is_cached && (status == kUnauthorized || status == kForbidden)) {
    why_offline_ = text(endpoint_, " refuses it; set HF_TOKEN");
    return;
  }
  require(code != "GatedRepo", repository_, " is gated; accept its terms at ", endpoint_, "/", repository_,
          " and set HF_TOKEN");
  require(code != "RevisionNotFound", repository_, " has no revision '", revision, "'; leave out @", revision,
          " for the newest");
  require(code != "EntryNotFound", repository_, " has no ", kHubConfig,
          "; choose a model of transformers or timm, such as facebook/dinov2-small");
  require(status == kOk, "there is no file or folder ", repository_, ", and ", endpoint_,
          " has no such model for you (HTTP ", status,
          "); check the name, or set HF_TOKEN if it is private or gated");
  commit_ = response.headers["x-repo-commit"];
  require(is_hex(commit_, 40), endpoint_, " names no commit of ", repository_,
          "; is HF_ENDPOINT a mirror of the hub?");
  if (commit_ != revision) try_to_note(ref, commit_);
}

std::optional<Path> HubModel::find(const std::string& file) const {
  Path link = folder_ / "snapshots" / commit_ / file;
  const Path absence = folder_ / ".no_exist" / commit_ / file;
  if (exists(link)) return link;
  if (exists(absence) || !why_offline_.empty()) return std::nullopt;
  const std::string url = url_of(commit_, file);
  HeadResponse response = request_head(url, token_);
  const std::string& code = response.headers["x-error-code"];
  if (code == "EntryNotFound") try_to_note(absence, "");  // Another 404 may be a proxy's, and pass.
  if (response.status == kNotFound) return std::nullopt;
  // The weights are fetched last, so with them the cache has all that there is.
  if (response.status != kOk && exists(link.parent_path() / kHubWeights)) return std::nullopt;
  require(code != "GatedRepo", repository_, " is gated; accept its terms at ", endpoint_, "/", repository_,
          " and set HF_TOKEN");
  require(response.status == kOk, "cannot download ", url, ": ",
          response.status == 0 ? response.cause : text("HTTP ", response.status), "; check the network");

  const Checksum checksum = checksum_in(response, url);
  const Path blob = folder_ / "blobs" / checksum.digits;
  download_blob({url, blob, blob.string() + ".incomplete", checksum, token_},
                folder_.parent_path() / ".locks" / folder_.filename() / (checksum.digits + ".lock"),
                repository_);
  make_folder_for(link);
  std::error_code error;  // Another process may have made the link meanwhile.
  if (!exists(link)) remove(link, error);
  create_symlink(Path("../../blobs") / checksum.digits, link, error);
  require(exists(link), "cannot make the link ", link.string(), ": ", error.message());
  return link;
}

Path HubModel::weights() const {
  if (const std::optional<Path> file = find(kHubWeights)) return *file;
  require(why_offline_.empty(), "the weights of ", repository_, " are not in the cache, and ", why_offline_);
  const auto has = [&](const char* file) {
    return request_head(url_of(commit_, file), token_).status == kOk;
  };
  require(!has("model.safetensors.index.json"), repository_,
          " has its weights in several files; join them with safetensors.torch.save_file, and give --init "
          "the folder");
  require(!has("pytorch_model.bin"), repository_,
          " has only PyTorch pickles, which can run code; save it with save_pretrained, and give --init that "
          "folder");
  fail(repository_, " has no model.safetensors; choose a model that has, such as facebook/dinov2-small");
}

}  // namespace conmatch
