"""The grammar of the prompt classifier's training texts.

Each string is a list of alternatives, separated by `|`; a repeated alternative is drawn more often. Table keys are
(field, value) pairs of LightAttributes. The texts deliberately mix British and US spelling.
"""

# These precede the noun.
ADJECTIVES = {
    ("side", "left"): "left|left-side|left-hand|left side",
    ("side", "right"): "right-side|right-hand|right side|right",
    ("height", "above"): "overhead|top|top-down|high|ceiling|downward|high-angle",
    ("height", "below"): "under|upward|bottom|floor|low-angle|foot",
    ("depth", "front"): "frontal|front|head-on|on-axis|on-camera|front-facing",
    ("depth", "behind"): "back|rear",
    ("color", "very warm"): "very warm|tungsten|incandescent|really warm|amber|extremely warm|deep warm",
    ("color", "warm"): "warm|warmer|cozy|cosy|golden|warmish|halogen|warm white|honey|warm-toned|warm-coloured"
    "|toasty|sunny warm|caramel|peachy|buttery|homely|autumnal|gold|gold-tinted",
    ("color", "white"): "white|pure white|daylight-balanced|neutral white|colourless|clean white",
    ("color", "cool"): "cool|cold|cooler|colder|chilly|bluish|cool white|wintry|fluorescent|clinical|cool-toned"
    "|steely|silvery|blueish|cold white|sterile|wintery|blue-tinged",
    ("color", "very cool"): "very cold|icy|freezing|very cool|ice-cold|arctic|frosty|glacial",
    ("color", "red"): "red|crimson|scarlet|reddish|blood red|ruby|deep red",
    ("color", "orange"): "orange|tangerine|copper|fiery orange|sodium",
    ("color", "yellow"): "yellow|yellowish|lemon|pale yellow",
    ("color", "green"): "green|greenish|emerald|lime|toxic green",
    ("color", "cyan"): "cyan|teal|turquoise|aqua",
    ("color", "blue"): "blue|deep blue|azure|cobalt|light blue|navy|sapphire",
    ("color", "purple"): "purple|violet|lavender|ultraviolet|indigo|lilac",
    ("color", "pink"): "pink|magenta|rose|fuchsia|hot pink|rosy",
    ("intensity", "dim"): "dim|faint|weak|dark|low|darker|dimmer|subdued|low-key|gloomy|feeble|dimmed|murky|moody"
    "|low key|muted|meagre|dusky|dull|shadowy|sombre|tiny|fading|sparse|half-strength",
    ("intensity", "bright"): "bright|strong|intense|powerful|brighter|brilliant|high-key|blazing|dazzling|very bright"
    "|high key|blinding|glaring|radiant|luminous|vivid|fierce|abundant|super bright",
    ("softness", "soft"): "soft|diffuse|diffused|gentle|softer|even|smooth|flattering|wraparound|broad|bounced|mellow"
    "|silky|velvety|delicate|softened|feathered|scattered|filtered|creamy|dreamy|indirect|low-contrast",
    ("softness", "hard"): "hard|harsh|sharp|direct|crisp|stark|dramatic|contrasty|high-contrast|focused|undiffused"
    "|punchy|severe|brutal|hard-edged|raw|bare|unforgiving|piercing|pinpoint|cutting|harder",
}
# {0} is the light's side, {1} the opposite side, and {2} the light's clock position.
_SIDE_MODIFIERS = (
    "from the {0}|from {0}|on the {0}|from the {0} side|from camera {0}|coming from the {0}|at the {0}|to the {0}"
    "|from the {0}-hand side|off to the {0}|on the {0} side|{0} of the camera|from the {0} of the frame"
    "|casting shadows to the {1}|with shadows falling to the {1}|from {0} to {1}|with the {1} side in shadow"
    "|entering from the {0}|placed on the {0}|hitting the {0} side|{0}|at {2} o'clock|leaving the {1} dark"
    "|from the {0}, not from the {1}|from the {0} instead of the {1}"
    "|from the viewer's {0}|on my {0}|from screen {0}|from frame {0}|over on the {0}|from the {0} edge|from far {0}"
    "|through a window on the {0}|standing to the {0}|pouring in from the {0}|raking in from the {0}|on the {0} half"
    "|so that the {0} side is lit|so the shadows fall {1}|throwing shadows towards the {1}|shining towards the {1}"
    "|just out of frame on the {0}|from somewhere to the {0}|with the {1} half in darkness|on the {0} cheek"
)
# These follow the noun.
MODIFIERS = {
    ("side", "left"): _SIDE_MODIFIERS.format("left", "right", 9) + "|from the side|sideways|from one side",
    ("side", "right"): _SIDE_MODIFIERS.format("right", "left", 3),
    ("height", "above"): "from above|from the top|overhead|from overhead|from the ceiling|shining down|from high up"
    "|above|pointing down|hanging above|straight down|from on high|from up top|over the head|beaming downwards"
    "|falling from the sky|directly overhead|mounted high|looking down|from a high angle|pouring down|through the roof",
    ("height", "below"): "from below|from underneath|from the bottom|from beneath|from the floor|shining up|below"
    "|from under the chin|pointing up|from the ground|from low down|underneath|aimed upwards"
    "|at floor level|from a low angle|lying on the ground|rising from beneath|at the feet|bouncing off the floor",
    ("depth", "front"): "from the front|head on|straight on|from the camera|in front|from behind the camera"
    "|facing the subject|straight in the face|next to the lens|from straight ahead"
    "|from where I stand|along the lens axis|beside the photographer|full in the face|from the viewer|frontally",
    ("depth", "behind"): "from behind|from the back|from the rear|behind the subject|behind|at the back|behind them"
    "|from the background|behind her|behind his head|facing the camera|hidden behind it|from the far side",
    ("color", "very warm"): "as from a tungsten bulb|with a very warm tone|like an old light bulb",
    ("color", "warm"): "with a warm tone|in warm colours|with a warm colour temperature|with some warmth|less cold",
    ("color", "cool"): "with a cool tone|in cold colors|with a cool color temperature|with a cold cast|less warm",
    ("intensity", "dim"): "at low power|turned down|not too bright|at low intensity|barely there|less bright",
    ("intensity", "bright"): "at full power|turned up|at high intensity|cranked up|less dark|at full blast",
    ("softness", "soft"): "with soft shadows|through a softbox|through a diffuser|with no harsh shadows|softly|gently"
    "|without hard shadows|with gentle shadows|not harsh|from a large softbox|with blurry shadows|from an umbrella",
    ("softness", "hard"): "with hard shadows|with sharp shadows|with deep shadows|from a bare bulb|harshly"
    "|with crisp shadows|with strong contrast|with strong shadows|with no diffusion|with well-defined shadows",
}
HUE_MODIFIERS = "in {}|tinted {}|with a {} gel|coloured {}"
# These state the attribute together with a side, which fills the placeholder.
DIAGONAL_MODIFIERS = {
    ("height", "above"): "from the upper {}|from the top {}|from top-{}|high on the {}|from above and to the {}",
    ("height", "below"): "from the lower {}|from the bottom {}|from bottom-{}|low on the {}",
    ("depth", "front"): "from the front {}|from front-{}|at 45 degrees to the {}",
    ("depth", "behind"): "from the back {}|from the rear {}|from behind on the {}",
}
PRESET_NOUNS = {
    "Rembrandt": "Rembrandt lighting|Rembrandt light|Rembrandt|Rembrandt style portrait light|chiaroscuro"
    "|old master portrait lighting|light like a Rembrandt painting|a triangle of light on the cheek"
    "|Caravaggio lighting",
    "rim": "rim light|rim lighting|edge light|edge lighting|a glowing outline|kicker lights|halo light|hair light"
    "|light around the edges|rim-lit look|contour light|light that outlines the silhouette",
    "golden hour": "golden hour|golden hour light|sunset|sunset light|sunrise|evening sun|late afternoon sun"
    "|magic hour|setting sun|morning sun|sunset glow|low sun|dawn sunlight|sundown"
    "|the last sun of the day|sunrise glow|daybreak|the sun going down|the sun near the horizon|first light"
    "|early evening|the end of a summer day|long evening shadows",
    "blue hour": "blue hour|twilight|dusk|blue hour light|twilight glow|light just after sunset|nightfall"
    "|light before sunrise|evening twilight|pre-dawn light|the sky after the sun has set",
    "neon": "neon|neon lights|neon lighting|neon signs|cyberpunk lighting|nightclub lights|neon glow|synthwave light"
    "|pink and cyan light|vaporwave colours|disco lights|neon tubes|arcade lighting|magenta and blue gels",
    "window blinds": "window blinds|light through blinds|venetian blinds|sunlight through window blinds|striped shadows"
    "|sun through shutters|stripes of light|film noir blinds|shadows of slats|light through louvres|bars of light",
    "light shafts": "light shafts|god rays|sunbeams|shafts of light|volumetric light|rays of light|crepuscular rays"
    "|beams through haze|the Tyndall effect|sun rays through fog|light beams|dusty beams of sunlight|rays in the mist"
    "|dappled sunlight|sunlight through trees",
    "overcast": "overcast|overcast light|a cloudy day|cloudy sky|flat light|open shade|a grey day|an overcast sky"
    "|shadowless light|a rainy day|foggy daylight|ambient light|cloud cover|stormy weather|a dull afternoon"
    "|a sunless day|heavy clouds|gloomy weather|misty weather|a white winter sky|drizzle",
    "noon": "noon|midday sun|high noon|noon sunlight|a sunny day|summer sun|sunny daylight|the sun at its zenith"
    "|clear sky sunshine|desert sun|sunny weather",
    "moonlight": "moonlight|night|a full moon|moonlit night|night time|midnight|the moon|day for night|starlight"
    "|lunar light|a night scene|after dark|nocturnal light|moonbeams|the dead of night",
    "candlelight": "candlelight|a candle|firelight|a campfire|a fireplace|candles|flickering flames|an oil lamp|a fire"
    "|a bonfire|a lantern|glowing embers|a hearth|a burning torch|a match|a candlelit dinner",
}
# Complete prompts, which state one attribute and take no adjectives or modifiers.
FIXED_PROMPTS = {
    ("preset", "neutral"): "leave the lighting as it is|keep the light unchanged|no change|same lighting|unchanged"
    "|do not change the light|keep the original lighting|as it is|original light|don't relight it|neutral lighting"
    "|leave it alone|preserve the existing illumination|keep the current light|change nothing|the same light as now"
    "|no relighting",
    ("intensity", "dim"): "darken|darken it|dim the lights|turn the lights down|less light|lower the exposure|dim it"
    "|low key|low key portrait|noir",
    ("intensity", "bright"): "brighten|brighten it up|more light|turn up the lights|lighten it|raise the exposure"
    "|high key|high key portrait",
    ("color", "warm"): "warm it up|add warmth|warm up the light",
    ("color", "cool"): "cool it down|cool the light down",
    ("softness", "soft"): "soften the light|soften the shadows|softbox|studio lighting|beauty light|studio softbox",
    ("softness", "hard"): "harden the shadows|spotlight|a spot light|stage spotlight|sunlight|sunshine",
    ("depth", "behind"): "backlit|backlight|backlighting|contre-jour|silhouette|against the light",
    ("depth", "front"): "flash|camera flash|ring light|on-camera flash|paparazzi flash",
    ("height", "below"): "uplight|underlighting|uplighting|horror lighting|footlights|underlit",
    ("height", "above"): "butterfly lighting|downlight|toplight|skylight|top-lit",
    ("side", "left"): "side light|side lighting|split lighting|window light|sidelit|raking light",
}
LIGHT_NOUNS = (
    "light|light|light|lighting|lighting|illumination|glow|lamp|key light|light source|lights|sunlight|daylight|sun"
    "|spotlight|window light|studio light|lit"
)
FIXED_PROMPT_TEMPLATES = "{}|{}|{}|please {}|{}.|just {}"
# For terse prompts: the placeholder is a list of adjectives and modifiers, without a noun.
KEYWORD_TEMPLATES = "{}|{}|{}|make it {}"
# {0} is the noun phrase that describes the light, and {1} is a filler word.
DESCRIPTION_TEMPLATES = (
    "{0}|{0}|{0}|{0}|{0}|{0}|a {0}|add {0}|add a {0}|relight with {0}|relight the {1} with {0}|make it {0}|{0}, please"
    "|light the scene with {0}|I want {0}|put the {1} under {0}|the {1} lit by {0}|change the lighting to {0}"
    "|portrait of a {1}, {0}|a photo of a {1} in {0}|can you give this picture {0}?|{0} on the {1}|use {0}"
    "|make it look like {0}|{0}, cinematic|bathe the subject in {0}|give her face {0}|{1}, {0}|there should be {0}"
    "|relight this image: {0}|the room has {0}|I'd like some {0} for my {1}|natural {0}|simulate {0}|{0} falls on him"
    "|illuminate it with {0}"
    "|as if lit by {0}|pretend there is {0}|could we try {0}|how about {0}?|set up {0}|switch to {0}|shot in {0}"
    "|it needs {0}|let {0} wash over the {1}|flood the {1} with {0}|the mood of {0}|imagine {0}|nothing but {0}"
    "|show the {1} as it would look in {0}|replace the lighting with {0}|a single {0}|{0} like in a movie"
    "|cast {0} over it"
)
# {0} is a list of modifiers, without a noun, and {1} is a filler word.
MODIFIER_TEMPLATES = (
    "light the {1} {0}|the {1} is lit {0}|illuminate it {0}|put the lamp {0}|shine a light {0}|move the light {0}"
    "|the light should come {0}|key {0}|relight {0}"
)
# Texts that describe no light. {0} and {1} are filler words, and {2} is a lighting adjective, as a distractor.
NEGATIVE_TEMPLATES = (
    "{0}|{0}|{0} {1}|{0} {1}|a {0}|a {0} {1}|the {0} and the {1}|add a {0}|remove the {0}|make it a {0}|a {2} {0}"
    "|{2} {0}|turn the {0} into a {1}|what is the {0} of {1}?|a photo of a {0}|a {0} on the left"
    "|move the {0} to the right|delete the {0} on the left|the {0} at the top|draw a {0} below the {1}|a {0} in front"
    "|put a {0} behind the {1}|a {0} from above|make the {0} {2}|I like {0} and {1}|how do I {0} a {1}|the {0} is {2}"
    "|give him a {2} {0}|a {2} {0} on a {1}|please {0} the {1}|my {0} has a {1}|tell me about {0}|{0}, {1}|{0} with {1}"
    "|a {0} sitting on a {1}|replace the background with {0}|in the style of {0}|write a {0} about {1}|a bowl of {0}"
    "|crop the image|rotate it to the left|flip it|sharpen the photo|blur the background|make her smile|upscale|hello"
    "|zoom in|make it better|thank you|test|that is right|he left the {0}|a light {0} for lunch|black and white|yes|no"
    "|he {0} to the {1} yesterday|we need more {0}|the {0} of the {1} was not {0}|change the {0} to {1}|do something"
    "|I left my {0} at the {1}|you are right about the {0}|turn left at the {0}|make her hair {2}|give him {0} hair"
    "|a {2} idea|paint the {0} {2}|she wears a {2} {0}|we {0} right after the {1}|there is no {0} left|top ten {0}"
)
